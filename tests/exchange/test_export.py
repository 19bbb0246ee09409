"""Export to transformers, read back by `import`, and the folder that an export writes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import minitrans
from minitrans.exchange.exporting import to_transformers
from minitrans.exchange.families.gpt2 import GPT2
from minitrans.exchange.families.llama import LLAMA, STARCODER2
from minitrans.exchange.importing import read_checkpoint
from minitrans.layers import Run
from tests.exchange.test_onnx import LINES, PHRASES, shaken
from tests.support.checkpoints import SENTENCE, TEMPLATE, WRITERS, edit
from tests.support.toys import PAIRS, TEXT, TINY

FAMILIES = {"gpt2": GPT2, "llama": LLAMA, "starcoder2": STARCODER2}
MODERN = {"norm": "rms", "activation": "swiglu", "kv_heads": 2, "bias": False, "head_width": 6}
TRAINED_HERE = {
    "default": ("starcoder2", {}),
    "items": ("starcoder2", {"task": "lines", "target_tokens": "bpe", "activation": "gelu"}),
    "modern": ("llama", MODERN | {"target_tokens": "bpe", "tie_embeddings": True}),
    "learned": ("gpt2", {"positions": "learned", "target_tokens": "words", "activation": "gelu"}),
    "sinusoids": ("gpt2", {"positions": "sinusoidal", "bias": False, "target_tokens": "bytes"}),
    "grouped": ("gpt2", {"positions": "none", "kv_heads": 2, "normalize": "nfd"}),
}
TEXTS = [*LINES, SENTENCE, "a\x1cb \u2000 <unk>\n\n  c\t<end of text>", "ΟΔΟΣ \u00ad\u00a0"]


def trained_here(kind, tmp_path, change=str):
    text = change("\n".join(source for source, _ in PHRASES) + "\n<unk>  οδος\n")
    settings = TINY | {"task": "lm", "heads": 4} | TRAINED_HERE[kind][1]
    return shaken(minitrans.train(text, tmp_path / "run", **settings))


@pytest.mark.parametrize("kind", TRAINED_HERE)
def test_a_model_trained_here_comes_back_with_its_ids_and_logits(kind, tmp_path):
    trained, name = (
        trained_here(kind, tmp_path, str.upper if kind == "default" else str),
        TRAINED_HERE[kind][0],
    )
    folder = minitrans.export(trained, "transformers", tmp_path / "out")
    assert json.loads((folder / "config.json").read_text())["model_type"] == name
    _, codec, model = read_checkpoint(FAMILIES[name], folder)
    ours, theirs = trained.codec.target, codec.target
    for text in TEXTS:
        text = text.replace("<end of text>", "")  # `import` takes a marker for its token
        assert (
            theirs.encode(text).tolist()
            == [0] * (kind == "items") + ours.encode(trained.codec.cased(text)).tolist()
        )
    ids = ours.encode(
        trained.codec.cased(
            f"{PHRASES[0][0]}\n{PHRASES[1][0]}".replace("\n", "\n" * ours.multiline)
        )
    )
    ids = ids[ids > 2]
    assert ours.style.composed(theirs.decode(ids)) == ours.decode(ids)
    batch = trained.batch([PHRASES[0][0]])
    assert_allclose(model(batch, Run())[0], trained.model(batch, Run())[0], atol=1e-4)


@pytest.mark.parametrize("family", WRITERS)
def test_an_imported_model_leaves_as_it_came(family, cli, tmp_path):
    source, run, out = WRITERS[family](tmp_path / family), tmp_path / "run", tmp_path / "out"
    edit(source / "generation_config.json", eos_token_id=[2, 5])
    first = getattr(minitrans, f"import_{family}")(source, run)
    assert cli("export", run, "--to", "transformers", "--out", out)[:2] == (0, f"{out}\n")
    came = {k: v for path in source.glob("*.safetensors") for k, v in load_file(path).items()}
    left = load_file(out / "model.safetensors")
    assert left.keys() == came.keys()
    assert all(np.array_equal(left[name], came[name].astype(np.float32)) for name in came)
    again = getattr(minitrans, f"import_{family}")(out, tmp_path / "again").codec.target
    assert again.encode(SENTENCE).tolist() == first.codec.target.encode(SENTENCE).tolist()
    assert (again.ends, again.template) == ([2, 5], TEMPLATE if family == "llama" else None)


def test_adapters_are_merged(tmp_path):
    base = minitrans.import_llama(WRITERS["llama"](tmp_path / "llama"), tmp_path / "base")
    tuning = {"init": tmp_path / "base", "lora": 2, "steps": 8, "lr": 0.05, "quiet": True}
    tuned = minitrans.train(TEXT, tmp_path / "run", **tuning)
    out = minitrans.export(tmp_path / "run", "transformers", tmp_path / "out")
    back, batch = minitrans.import_llama(out, tmp_path / "back"), base.batch([SENTENCE])
    before, after, found = (x.model(batch, Run())[0] for x in (base, tuned, back))
    assert abs(before - after).max() > 0.01
    assert_allclose(found, after, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task": "translate"}, "task=translate"),
        ({"arch": "bytenet"}, "arch=bytenet"),
        ({"ensemble": 2}, "ensemble=2: train with --set ensemble=1"),
        ({"norm_position": "post"}, "norm_position=post: train with --set norm_position=pre"),
        ({"norm": "rms"}, "activation=relu: train with --set activation=swiglu to get a Llama"),
        (
            {"positions": "learned", "head_width": 6},
            "head_width=6: train with --set head_width=none",
        ),
    ],
)
def test_other_settings_are_refused_by_name(settings, cause, tmp_path):
    data = PAIRS if "task" in settings else TEXT
    trained = minitrans.train(data, tmp_path / "run", **TINY | {"task": "lm"} | settings)
    with pytest.raises(minitrans.InputError, match=cause):
        minitrans.export(trained, "transformers", tmp_path / "new" / "out")
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(cli, monkeypatch, tmp_path):
    run, out = trained_here("default", tmp_path).folder.path, tmp_path / "out"
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert "holds other files" in cli("export", run, "--to", "onnx", "--out", run)[2]
    assert "is a file" in cli("export", run, "--to", "onnx", "--out", run / "run.json")[2]
    assert "transformers or onnx" in cli("export", run, "--to", "gguf", "--out", out)[2]
    assert before == {path: path.read_bytes() for path in run.iterdir()}

    (out / ".git").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(to_transformers, "_folded", lambda _, plain: plain.initialize().weights)
        assert "logits would differ" in cli("export", run, "--to", "transformers", "--out", out)[2]
    assert [path.name for path in out.iterdir()] == [".git"]
    assert cli("export", run, "--to", "transformers", "--out", out)[0] == 0
