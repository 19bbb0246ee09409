"""Importing, on tiny checkpoints that are made here."""

import json
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import minitrans
from minitrans.layers import Run
from minitrans.ops.attention import one_head
from minitrans.text.imported import ImportedTokenizer, read_tokenizer
from tests.support.checkpoints import (
    SENTENCE,
    SIZE,
    WRITERS,
    edit,
    store_a_head,
    write_gpt2,
    write_llama,
)
from tests.support.toys import TEXT


@pytest.mark.parametrize("family", WRITERS)
def test_an_imported_run_generates_evaluates_traces_and_tunes(family, cli, tmp_path):
    checkpoint, run, text = (
        WRITERS[family](tmp_path / family),
        tmp_path / "run",
        tmp_path / "text.txt",
    )
    assert cli("import", family, checkpoint, "--out", run)[0] == 0
    trained = minitrans.load(run)
    tokenizer = pickle.loads(pickle.dumps(trained.codec.target))
    assert tokenizer.decode(tokenizer.encode(SENTENCE)) == SENTENCE
    assert SIZE - 1 in tokenizer.unwritable
    assert trained.generate("the", 100, min_length=100, seed=1)  # past its 64 positions
    assert "attention" in minitrans.inspect(trained, "the quick").views
    text.write_text(TEXT)
    tuned = minitrans.train(text, tmp_path / "tuned", init=run, steps=30, lr=0.02, quiet=True)
    assert tuned.evaluate(text).loss < trained.evaluate(text).loss - 1


def test_llama_equals_its_equations_on_the_checkpoint_s_own_tensors(tmp_path):
    checkpoint = write_llama(tmp_path / "llama")
    trained = minitrans.import_llama(checkpoint, tmp_path / "run")
    shards = [load_file(path) for path in checkpoint.glob("*.safetensors")]
    w = {name[:-7].removeprefix("model."): t.astype(float) for s in shards for name, t in s.items()}
    batch = trained.batch([SENTENCE])
    angles = np.arange(len(batch.targets))[:, None] * 50.0 ** -np.array([0, 0.5])

    def norm(x, name):
        return w[name] * x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6)

    def turn(head):
        turned = (head[:, :2] + 1j * head[:, 2:]) * np.exp(1j * angles)
        return np.hstack([turned.real, turned.imag])

    x = w["embed_tokens"][batch.inputs.ids]
    for block in ("layers.0", "layers.1"):
        h = norm(x, f"{block}.input_layernorm")
        q, k, v = (h @ w[f"{block}.self_attn.{name}_proj"].T for name in "qkv")
        q, k, v = np.hsplit(q, 4), np.hsplit(k, 2), np.hsplit(v, 2)
        heads = [one_head(turn(q[i]), turn(k[i // 2]), v[i // 2], True)[0] for i in range(4)]
        x = x + np.hstack(heads) @ w[f"{block}.self_attn.o_proj"].T
        h = norm(x, f"{block}.post_attention_layernorm")
        gate, up = (h @ w[f"{block}.mlp.{name}_proj"].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{block}.mlp.down_proj"].T
    assert_allclose(trained.model(batch, Run())[0], norm(x, "norm") @ w["lm_head"].T, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("gpt2", {"model_type": "llama"}, "model_type is llama"),
        ("gpt2", {"activation_function": "swish"}, "activation_function"),
        ("gpt2", {"n_layer": 3}, "lacks 'h.2"),
        ("gpt2", {"n_layer": 1}, "does not describe"),
        ("gpt2", {"n_embd": 16}, "does not fit"),
        ("gpt2", {"vocab_size": 100}, "vocab_size"),
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling"),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, "rope_type is yarn"),
        ("llama", {"model_type": "mistral"}, "sliding_window"),
        ("llama", {"attention_bias": True}, "mlp_bias"),
        ("llama", {"hidden_size": 60_000, "intermediate_size": 60_000}, "the limit is"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(cli, tmp_path, family, change, message):
    checkpoint = WRITERS[family](tmp_path / family)
    edit(checkpoint / "config.json", **change)
    status, _, error = cli("import", family, checkpoint, "--out", tmp_path / "run")
    assert (status, error.count("\n")) == (1, 1)
    assert message in error
    assert not (tmp_path / "run").exists()


def test_markers_added_tokens_and_a_first_space_are_the_checkpoint_s(tmp_path):
    checkpoint = write_gpt2(tmp_path / "gpt2")
    plain = read_tokenizer(checkpoint, {})
    assert plain.encode("a<|endoftext|>").tolist()[1:] == [plain.end]
    assert plain.encode("e\u0301").tolist() != plain.encode("é").tolist()
    edit(checkpoint / "added_tokens.json", **{"<sep>": plain.size})
    edit(checkpoint / "tokenizer_config.json", add_prefix_space=True)
    ids = read_tokenizer(checkpoint, {}).encode("fox<sep>")
    assert ids.tolist() == [*plain.encode(" fox"), plain.size]


@pytest.mark.parametrize("family", WRITERS)
def test_a_long_text_has_the_ids_that_it_would_have_in_one_piece(family, tmp_path):
    checkpoint, rng = WRITERS[family](tmp_path / family), random.Random(0)
    edit(checkpoint / "tokenizer_config.json", add_prefix_space=True)
    tokenizer = read_tokenizer(checkpoint, {})
    parts = [*TEXT.split()[:9], " ", "\n", "\n\n", "今", "<|endoftext|>", "</s>", "o" * 900]
    text = "".join(rng.choices(parts, [20] * 15 + [1], k=6000))
    wanted = Tokenizer.from_str(tokenizer.definition).encode(text).ids
    for size in (1000, 5000):  # under and over the overlap
        chunks = [text[i : i + size] for i in range(0, len(text), size)]
        assert tokenizer.encode_long(chunks).tolist() == wanted


def test_a_chat_template_frames_a_message_with_one_start_symbol(tmp_path):
    tokenizer = read_tokenizer(write_llama(tmp_path / "llama"), {})
    ids = tokenizer.chat("the fox").tolist()
    assert (ids.count(tokenizer.start), tokenizer.decode(ids)) == (1, "Q: the fox\nA:")
    assert read_tokenizer(write_gpt2(tmp_path / "gpt2"), {}).chat("the fox") is None


@pytest.mark.parametrize("family", WRITERS)
@pytest.mark.parametrize("head", [np.copy, np.flipud])
def test_a_stored_head_is_kept_unless_it_is_the_embedding(family, head, tmp_path):
    stored = store_a_head(WRITERS[family](tmp_path / family), head)
    getattr(minitrans, f"import_{family}")(tmp_path / family, tmp_path / "run")
    model = minitrans.load(tmp_path / "run").model
    assert model.config.tie_embeddings == (head is np.copy)
    assert_allclose(model.decoder.head.table.value, stored.astype(np.float32), rtol=0)


def test_the_tokeniser_file_of_format_1_gives_the_same_ids(tmp_path):
    checkpoint = write_gpt2(tmp_path / "gpt2")
    merges = [line.split() for line in (checkpoint / "merges.txt").read_text("utf-8").splitlines()]
    saved = {
        "vocabulary": json.loads((checkpoint / "vocab.json").read_bytes()),
        "merges": merges[1:],
    }
    old, new = (
        ImportedTokenizer.from_bytes(json.dumps(saved).encode()),
        read_tokenizer(checkpoint, {}),
    )
    assert (old.encode(SENTENCE).tolist(), old.end) == (new.encode(SENTENCE).tolist(), new.end)
