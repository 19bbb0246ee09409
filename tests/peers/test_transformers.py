"""Imported models against transformers: tiny ones and, if asked, real ones from the hub."""

import os

import numpy as np
import pytest

import minitrans
from minitrans.exchange.families.gpt2 import GPT2
from minitrans.exchange.families.llama import LLAMA
from minitrans.layers import Run
from tests.support.checkpoints import SENTENCE, WRITERS

REAL = {"gpt2": "distilbert/distilgpt2", "llama": "HuggingFaceTB/SmolLM2-135M-Instruct"}


@pytest.mark.parametrize("real", [False, True], ids=["tiny", "real"])
@pytest.mark.parametrize(("kind", "family"), [("gpt2", GPT2), ("llama", LLAMA)], ids=list(REAL))
def test_ids_logits_loss_and_gradients_equal_those_of_transformers(kind, family, real, tmp_path):
    if real and not os.environ.get("MINITRANS_TEST_HUB"):
        pytest.skip("set MINITRANS_TEST_HUB=1 to download real models")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    name = REAL[kind] if real else WRITERS[kind](tmp_path / kind)
    trained = getattr(minitrans, f"import_{kind}")(name, tmp_path / "run")
    model, batch, ids = (
        trained.model,
        trained.batch([SENTENCE]),
        trained.codec.target.encode(SENTENCE),
    )
    run = Run(model.zero_grads())
    loss, backward = model.objective()(model, batch, run)
    backward(1 / len(batch.targets))

    if real:
        # This class follows tokenizer.json; GPT2Tokenizer drops SmolLM2's splitting of digits.
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
        text = f"{SENTENCE} In 2024,  12 cafe\u0301s.<|endoftext|>"
        assert trained.codec.target.encode(text).tolist() == tokenizer.encode(text)
        if tokenizer.chat_template:
            message = [{"role": "user", "content": SENTENCE}]
            wanted = tokenizer.apply_chat_template(
                message, add_generation_prompt=True, return_dict=True
            )
            assert trained.codec.target.chat(SENTENCE).tolist() == wanted["input_ids"]
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokens = torch.tensor(ids.tolist())
    logits = peer(tokens[None]).logits[0, :-1]
    # PyTorch's float32 softmax over 50,000 ids is itself 1e-4 from the truth.
    peer_loss = torch.nn.functional.cross_entropy(logits.double(), tokens[1:])
    peer_loss.backward()

    def error(ours, theirs):
        return np.linalg.norm(ours - theirs.detach().numpy()) / theirs.norm().item()

    assert error(model(batch, Run())[0], logits) < 1e-4
    assert loss / len(batch.targets) == pytest.approx(peer_loss.item(), 1e-4)
    sources = family.tensors(model.config)
    for key, parameter in peer.named_parameters():
        ours = sources.pop(key.removeprefix(family.prefix)).join(run.grads)
        assert error(ours, parameter.grad) < 1e-4, key
    assert not sources
