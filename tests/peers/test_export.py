"""transformers loads an exported folder, and gives the run's ids, logits and text."""

import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import minitrans
from minitrans.layers import Run
from minitrans.runs.prompts import prompt_for
from tests.exchange.test_export import TEXTS, TRAINED_HERE, trained_here
from tests.exchange.test_onnx import PHRASES
from tests.support.checkpoints import SENTENCE, WRITERS


def loaded(trained, tmp_path):
    folder = minitrans.export(trained, "transformers", tmp_path / "out")
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(found.values())  # no weight is missing, or left over
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("kind", [*TRAINED_HERE, *WRITERS])
def test_ids_logits_and_greedy_text_are_the_run_s(kind, tmp_path):
    if kind in WRITERS:
        trained = getattr(minitrans, f"import_{kind}")(
            WRITERS[kind](tmp_path / kind), tmp_path / "run"
        )
    else:
        trained = trained_here(kind, tmp_path)
    (model, tokenizer), ours, prompt = (
        loaded(trained, tmp_path),
        trained.codec.target,
        PHRASES[0][0],
    )
    for text in TEXTS:
        assert (
            tokenizer.encode(text)
            == [0] * (kind == "items") + ours.encode(trained.codec.cased(text)).tolist()
        )
    batch = trained.batch([prompt])
    logits = model(torch.tensor(batch.inputs.tolist())).logits[0].detach().numpy()
    assert_allclose(logits, trained.model(batch, Run())[0], atol=1e-4)
    given = tokenizer(prompt, return_tensors="pt")
    written = model.generate(**given, max_new_tokens=8, do_sample=False)[0].tolist()
    before = ours.decode(given["input_ids"][0].tolist())
    assert ours.decode(written).rstrip("\ufffd") == before + trained.generate(
        prompt, 8, temperature=0
    )


@pytest.mark.parametrize("base", ["llama", "ours"])
def test_the_chat_template_gives_the_prompt_that_was_tuned(base, tmp_path):
    if base == "llama":
        first = minitrans.import_llama(WRITERS[base](tmp_path / base), tmp_path / "run")
    else:
        first = trained_here("modern", tmp_path)
    tuned = minitrans.train(
        PHRASES, tmp_path / "tuned", init=first.folder.path, steps=1, quiet=True
    )
    message = [{"role": "user", "content": SENTENCE}]
    found = loaded(tuned, tmp_path)[1].apply_chat_template(
        message, add_generation_prompt=True, return_dict=True
    )
    assert found["input_ids"] == prompt_for(tuned.codec, SENTENCE).tolist()
