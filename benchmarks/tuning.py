"""A LoRA step on SmolLM2-135M, against transformers with peft. It downloads the model."""

import numpy as np

import minitrans
from minitrans import Batch, Sequences
from minitrans.bench import median_seconds
from minitrans.workers import Workers, thread_count

from .common import in_new_process, print_table, resident_mb

MODEL, RANK, SHAPE = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, (2, 256)
IDS = np.random.default_rng(0).integers(3, 49_152, (SHAPE[0], SHAPE[1] + 1))


def ours(run, threads):
    from minitrans.methods.lora import add_lora
    from minitrans.training.config import TrainConfig
    from minitrans.training.trainer import Trainer

    model, batch = minitrans.load(run).model, Batch.of_text(Sequences.of(IDS))
    add_lora(model, RANK)
    with Workers(threads) as workers:
        trainer = Trainer(model, TrainConfig(optimizer="adamw"), workers)
        return median_seconds(lambda: trainer.step(batch, 1e-4), 10), resident_mb("VmHWM")


def theirs(_, threads):
    import peft
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(r=RANK, target_modules="all-linear"))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, ids = torch.optim.AdamW(trained, 1e-4, fused=True), torch.tensor(IDS[:, :-1])

    def step():
        optimizer.zero_grad()
        model(ids, labels=ids, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()

    return median_seconds(step, 10), resident_mb("VmHWM")


def run(options):
    """Each side has a process of its own, so that its peak memory is its own."""
    folder, rows = options.out / "smollm2", []
    if not folder.exists():
        minitrans.import_llama(MODEL, folder)
    for name, side in {"minitrans": ours, "transformers with peft": theirs}.items():
        seconds, peak = in_new_process(side, str(folder), thread_count(options.threads))
        rows.append({"engine": name, "seconds a step": seconds, "peak MB": peak})
    print_table(rows)
    return rows
