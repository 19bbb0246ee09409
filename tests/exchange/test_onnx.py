"""An exported run.py writes what minitrans writes."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import minitrans
from minitrans.exchange.exporting.calls import Calls
from tests.support.checkpoints import SENTENCE, WRITERS, edit
from tests.support.toys import PAIRS, TEXT, TINY, WORDS, write_tsv

PHRASES = [(f"{a} é{b}, {a}.", f"{b} é{a}!") for a, b in zip(WORDS[:60], WORDS[60:], strict=False)]
TAGGED = [(f"{word}\tV;{'PST' if i % 2 else 'PRS'}", f"{word}d") for i, word in enumerate(WORDS)]
LINES = [
    *WORDS[:12],
    "",
    " ",
    "ABC  éabd, Zed½.",
    "e\u0301abc <s>\u2581 今 ",
    "Abc\tV;PST;NEW",
    "\tV",
]
LINES += [source for source, _ in PHRASES[:6]]
WITHOUT_MINITRANS = (
    "import runpy, sys\n"
    "sys.modules |= dict.fromkeys(['minitrans', 'minitrans_kernels', 'numba', 'onnx', 'jinja2'])\n"
    "sys.modules |= dict.fromkeys(['tokenizers', 'sentencepiece', 'safetensors', 'xopen'])\n"
    "runpy.run_path(sys.argv.pop(), run_name='__main__')"
)


def shaken(trained, by=0.3):
    """So that every weight counts, and the outputs vary, without the time to train."""
    flat = trained.model.weights.flat
    flat += by * np.random.default_rng(0).standard_normal(len(flat), np.float32)
    return trained


def both(kind):
    return {"source_tokens": kind, "target_tokens": kind}


def exported(trained, tmp_path):
    folder = minitrans.export(trained, "onnx", tmp_path / "onnx")
    return runpy.run_path(str(folder / "run.py"))["load"]()


def run_script(folder, given):
    command = [sys.executable, "-c", WITHOUT_MINITRANS, folder / "run.py"]
    done = subprocess.run(command, input=given, capture_output=True, cwd=folder.parent)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


TRANSLATORS = {
    "chars": (PAIRS, {"positions": "learned", "max_positions": 48}),
    "bytes": (PHRASES, both("bytes") | {"normalize": "none"}),
    "words": (PHRASES, {"source_tokens": "bpe", "target_tokens": "words", "arch": "bytenet"}),
    "bpe": (PHRASES, both("bpe") | {"normalize": "nfd"}),
    "copy": (PHRASES, both("bare_words") | {"copy": True, "vocab_size": 30}),
    "columns": (TAGGED, {"arch": "transducer", "copy": True, "normalize": "nfd"}),
    "labels": (
        [(w, ["good", "goad", "go", "bad"][ord(w[0]) % 4]) for w in WORDS],
        {"labels": True, "steps": 60},
    ),
    **{m: (PAIRS, {"arch": "nat", "nat_method": m}) for m in ("ctc", "canvas", "mask_predict")},
}


@pytest.mark.parametrize("kind", TRANSLATORS)
def test_translations_are_those_of_beam_1(kind, tmp_path):
    data, settings = TRANSLATORS[kind]
    trained = minitrans.train(data, tmp_path / "run", **TINY | {"arch": "transformer"} | settings)
    shaken(trained, 0.02 if trained.labels else 0.3)
    wanted = trained.translate(LINES, beam=1)
    assert len(set(wanted)) > 2
    assert exported(trained, tmp_path)(LINES) == wanted


LANGUAGE_MODELS = {
    "past its window": {"task": "lm", "context": 8},
    "words": {"task": "lm", "target_tokens": "words", "arch": "bytenet"},
    "bpe": {"task": "lm", "target_tokens": "bpe"},
    "items": {"task": "lines"},
}


@pytest.mark.parametrize("kind", [*LANGUAGE_MODELS, *WRITERS])
def test_a_language_model_goes_on_greedily(kind, tmp_path):
    if kind in WRITERS:
        trained = getattr(minitrans, f"import_{kind}")(
            WRITERS[kind](tmp_path / kind), tmp_path / "run"
        )
    else:
        text = "\n".join(source for source, _ in PHRASES) + "\n"
        trained = shaken(minitrans.train(text, tmp_path / "run", **TINY | LANGUAGE_MODELS[kind]))
    prompts, model = ["", "the ", "ABC éabd,", SENTENCE], exported(trained, tmp_path)
    model.settings["max_tokens"] = 70
    assert model(prompts) == [x + trained.generate(x, 70, temperature=0) for x in prompts]


@pytest.mark.parametrize("base", ["llama", "gpt2", "ours"])
def test_a_language_model_that_is_tuned_on_pairs_answers(base, tmp_path):
    if base in WRITERS:
        getattr(minitrans, f"import_{base}")(WRITERS[base](tmp_path / base), tmp_path / "base")
    else:
        minitrans.train(TEXT, tmp_path / "base", task="lm", target_tokens="bpe", **TINY)
    pairs = [
        (w, ["dog", "do"][ord(w[0]) % 2] if base == "gpt2" else f"the {w}") for w, _ in PAIRS[:50]
    ]
    tuning = {"init": tmp_path / "base", "lora": 2, "steps": 2, "quiet": True}
    trained = shaken(minitrans.train(pairs, tmp_path / "run", labels=base == "gpt2", **tuning))
    model = exported(trained, tmp_path)
    assert model(LINES) == trained.translate(LINES)
    chat = json.dumps([{"role": role, "content": "a"} for role in ("system", "user")])
    assert "is a conversation" in str(model([chat])[0])


def test_characters_that_a_subword_vocabulary_gained_in_tuning(tmp_path):
    minitrans.train(PHRASES, tmp_path / "base", arch="transformer", **TINY | both("bpe"))
    pairs = [(f"{a}]^{b}", f"{b} ]{a}") for a, b in PHRASES]
    trained = minitrans.train(pairs, tmp_path / "run", init=tmp_path / "base", steps=1, quiet=True)
    model, lines = exported(trained, tmp_path), [pairs[0][0], "]a ^ b ]]?? ^", *LINES[14:]]
    assert "]" in trained.codec.source.tokens
    assert model.read(lines) == trained.codec.sources(lines).tolist()


def test_the_script_needs_no_minitrans_and_reads_a_file_as_translate_does(cli, tmp_path):
    table, run, out = write_tsv(tmp_path / "pairs.tsv"), tmp_path / "run", tmp_path / "onnx"
    shaken(minitrans.train(table, tmp_path / "first", arch="transformer", **TINY)).save(run)
    assert cli("export", run, "--to", "onnx", "--out", out)[:2] == (0, f"{out}\n")
    given = f"\ufeffabc\r\n\r\n{'a' * 5000}\nfed\tDEF\na\u2028b\rc\nbad".encode()
    (tmp_path / "lines.txt").write_bytes(given)
    status, wanted, _ = cli("translate", run, tmp_path / "lines.txt", "--beam", 1)
    assert run_script(out, given) == (
        status,
        wanted,
        "error: line 3 has 5,000 tokens; the limit is 4,096\n",
    )
    assert run_script(out, b"caf\xe9\n") == (1, "", "error: standard input is not UTF-8\n")


def test_the_script_keeps_marks_on_letters_and_escapes_line_breaks(tmp_path):
    pairs = [(f"{w[:2]}s{w[-1]}", f"{w[:2]}s\n{w[-1]}") for w in WORDS[:60]] + [("čsa", "čs\na")]
    settings = {"arch": "transducer", "normalize": "nfd", "target_tokens": "chars", "steps": 20}
    trained = minitrans.train(
        pairs, tmp_path / "run", ensemble=1, quiet=True, threads=1, **settings
    )
    ((best,),) = trained.hypotheses(["abša"], beam=1)
    assert trained.codec.target.decode(best.ids) == "abs\n\u030ca"
    assert best.text == "abš\na"
    out = minitrans.export(trained, "onnx", tmp_path / "onnx")
    assert run_script(out, "abša".encode()) == (0, "abš\\na\n", "")


OWN = """
import numpy as np
from minitrans.layers import Layer
from minitrans.models import Transformer

class Squash(Layer):
    def forward(self, x, run):
        return x / (1 + abs(x)), lambda dy: dy / (1 + abs(x)) ** 2

class Sorted(Layer):
    def forward(self, x, run):
        return np.sort(x, axis=1), lambda dy: dy

class Mine(Transformer):
    extra = Squash
    def __init__(self, config, vocabulary):
        super().__init__(config, vocabulary)
        self.replace({self.decoder.dropout: self.extra()})

class Odd(Mine):
    extra = Sorted
"""


def test_a_user_s_model_is_exported_if_it_is_made_of_ops(cli, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    found = {}
    for name in "Mine", "Odd":
        own = runpy.run_path(str(tmp_path / "own.py"))[name]
        minitrans.train(PAIRS, tmp_path / name, model=own, threads=1, **TINY)
        arguments = "--out", tmp_path / f"{name}-onnx", "--model", f"{tmp_path}/own.py:{name}"
        found[name] = cli("export", tmp_path / name, "--to", "onnx", *arguments)
    assert found["Mine"][0] == 0
    assert "cannot express np.sort, in Sorted.forward" in found["Odd"][2]
    assert not (tmp_path / "Odd-onnx").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"arch": "rnn"}, "arch=rnn: train with --arch transformer"),
        ({"wiring": "full"}, "wiring=full: train with --set wiring=last"),
        ({"arch": "nat", "labels": True}, "labels=false"),
    ],
)
def test_a_refusal_says_what_would_export(settings, cause, tmp_path):
    trained = minitrans.train([(w, w[0]) for w in WORDS], tmp_path / "run", **TINY | settings)
    with pytest.raises(minitrans.InputError, match=cause):
        exported(trained, tmp_path)


def test_a_chat_template_that_changes_the_message_is_refused(tmp_path):
    checkpoint = WRITERS["llama"](tmp_path / "llama")
    edit(checkpoint / "tokenizer_config.json", chat_template="{{ messages[0].content | tojson }}")
    minitrans.import_llama(checkpoint, tmp_path / "base")
    trained = minitrans.train(
        PAIRS[:20], tmp_path / "run", init=tmp_path / "base", steps=1, quiet=True
    )
    with pytest.raises(minitrans.InputError, match="chat template"):
        exported(trained, tmp_path)


def test_an_export_that_differs_from_the_run_is_taken_back(monkeypatch, tmp_path):
    settings = TINY | {"arch": "transformer", "activation": "swiglu"}
    trained = shaken(minitrans.train(PAIRS, tmp_path / "run", **settings))
    with monkeypatch.context() as patch:
        patch.setattr(Calls, "silu", lambda _, x: x)
        with pytest.raises(minitrans.InputError, match="logits would differ"):
            exported(trained, tmp_path)
    reversed_tokens = json.loads(trained.codec.target.to_bytes())
    reversed_tokens["tokens"].reverse()
    monkeypatch.setattr(
        type(trained.codec.target), "to_bytes", lambda _: json.dumps(reversed_tokens).encode()
    )
    with pytest.raises(minitrans.InputError, match="other ids"):
        exported(trained, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
