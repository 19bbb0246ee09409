"""The GPT-2 importer: on a tiny checkpoint made here and, if asked, on the real distilgpt2."""

import json
import os

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import ByteLevelBPETokenizer

import minitrans
from minitrans.runs.importing import counterparts
from tests.support.toys import TEXT

SENTENCE = "The quick brown fox,  naïve 今天\njumps over the lazy dog."


@pytest.fixture
def checkpoint(tmp_path):
    folder, rng, d = tmp_path / "gpt2", np.random.default_rng(0), 8
    folder.mkdir()
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [TEXT], 280, show_progress=False, special_tokens=["<|endoftext|>"]
    )
    tokenizer.save_model(str(folder))
    config = {
        "model_type": "gpt2",
        "n_embd": d,
        "n_head": 2,
        "n_layer": 2,
        "n_positions": 64,
        "vocab_size": 280,
    }
    (folder / "config.json").write_text(json.dumps(config))
    modules = {"ln_1": (d,), "ln_2": (d,), "attn.c_attn": (d, 3 * d), "attn.c_proj": (d, d)}
    modules |= {"mlp.c_fc": (d, 4 * d), "mlp.c_proj": (4 * d, d)}
    modules = {"ln_f": (d,)} | {
        f"h.{i}.{name}": shape for i in range(2) for name, shape in modules.items()
    }
    shapes = {"wte.weight": (280, d), "wpe.weight": (64, d)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    tensors = {
        f"transformer.{name}": rng.normal(0, 0.4, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_an_imported_run_generates_evaluates_traces_and_fine_tunes(checkpoint, cli, tmp_path):
    assert cli("import", "gpt2", checkpoint, "--out", tmp_path / "run")[0] == 0
    trained, text = minitrans.load(tmp_path / "run"), tmp_path / "text.txt"
    tokenizer = trained.codec.target
    ids = tokenizer.encode(f"{SENTENCE}<|endoftext|>")
    assert (tokenizer.decode(ids), tokenizer.end in ids) == (f"{SENTENCE}<|endoftext|>", False)
    assert trained.generate("the", 100, min_length=100, seed=1)  # past its 64 positions
    assert "attention" in minitrans.inspect(trained, "the quick").views
    text.write_text(TEXT)
    tuned = minitrans.train(
        text, tmp_path / "tuned", init=tmp_path / "run", steps=30, lr=0.02, quiet=True
    )
    assert tuned.evaluate(text).loss < trained.evaluate(text).loss - 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "llama"}, "model_type is llama"),
        ({"activation_function": "relu"}, "activation_function"),
        ({"n_layer": 3}, "lacks 'h.2"),
        ({"n_layer": 1}, "more layers"),
        ({"n_embd": 16}, "does not fit"),
    ],
)
def test_another_kind_of_checkpoint_is_refused(checkpoint, cli, tmp_path, change, message):
    config = checkpoint / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    status, _, error = cli("import", "gpt2", checkpoint, "--out", tmp_path / "run")
    assert (status, error.count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("real", [False, True], ids=["tiny", "distilgpt2"])
def test_logits_loss_and_gradients_equal_those_of_transformers(real, checkpoint, tmp_path):
    if real and not os.environ.get("MINITRANS_TEST_HUB"):
        pytest.skip("set MINITRANS_TEST_HUB=1 to download distilgpt2")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    name = "distilbert/distilgpt2" if real else checkpoint
    trained = minitrans.import_gpt2(name, tmp_path / "run")
    record = minitrans.trace(trained.model, trained.batch([SENTENCE]))
    peer = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    ids = torch.tensor([transformers.GPT2Tokenizer.from_pretrained(name).encode(SENTENCE)])
    result = peer(ids, labels=ids)
    result.loss.backward()

    def error(ours, theirs):
        return np.linalg.norm(ours - theirs.detach().numpy()) / theirs.norm().item()

    assert trained.codec.target.encode(SENTENCE).tolist() == ids[0].tolist()
    assert error(record[""].output, result.logits[0, :-1]) < 1e-4
    assert record.loss == pytest.approx(result.loss.item(), 1e-4)
    ours = counterparts(record.grads, peer.config.n_layer)
    for key, parameter in peer.transformer.named_parameters():
        assert error(np.concatenate(ours[key], -1), parameter.grad) < 1e-4, key
