"""The graphs, in ONNX Runtime, against the layers that they were recorded from."""

import random

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from minitrans import Batch, Sequences, ops
from minitrans.compiler.record import ELEMENTWISE, WHOLE_OPS, UnrecordableError
from minitrans.exchange.exporting.calls import Calls
from minitrans.exchange.exporting.networks import write_networks
from minitrans.exchange.exporting.runtime import GraphStepper, Network
from minitrans.layers import Convolution, Embedding, Layer, Run, SelfAttention, Sequential
from minitrans.models import Model, ModelConfig, Vocabulary
from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import SYMBOLS
from tests.compiler.test_record import FUNCTIONS
from tests.support.toys import STEPWISE, random_model


def opened(model, folder):
    write_networks(model, folder)
    paths = list(folder.glob("*.onnx"))
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
    return {path.stem: Network(path) for path in paths}


def assert_steps_equal_the_whole_pass(model, folder, parts):
    networks = opened(model, folder)
    rng = np.random.default_rng(0)
    for source_length in 1, 6:
        source = rng.integers(SYMBOLS + 2 * model.config.copy, size=(3, source_length))
        source = np.minimum(source, SYMBOLS + source_length - 1)
        ids = np.concatenate([rng.integers(SYMBOLS, size=(3, sum(parts) - 1)), source[:, :1]], 1)
        inputs, sources = Sequences.of(ids), model.encoder and Sequences.of(source)
        wanted = model(Batch(sources, inputs, inputs.ids), Run())[0].reshape(*ids.shape, -1)
        memory = networks["encoder"](source=source) if model.encoder else {}
        steps, rows = GraphStepper(networks["decoder"], memory, None), np.arange(3)
        for count, stop in zip(parts, np.cumsum(parts), strict=True):
            found = steps.feed(ids[rows, stop - count : stop])[:, : wanted.shape[2]]
            assert_allclose(found, wanted[rows, stop - 1], rtol=1e-4, atol=1e-4)
            steps.select([2, 0, 1])
            rows = rows[[2, 0, 1]]


KINDS = {name: x for name, x in STEPWISE.items() if x.get("arch") != "rnn" and "wiring" not in x}
KINDS["two transducers"] = STEPWISE["transducer copy"] | {"ensemble": 2}
KINDS["modern"] = {"heads": 4, "kv_heads": 2, "positions": "rotary", "activation": "swiglu"}
KINDS["modern lm"] = KINDS["modern"] | {"pairs": False, "norm": "rms", "bias": False}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_cached_steps_equal_the_whole_pass(kind, seed, tmp_path):
    model = random_model(Draw(random.Random(f"{kind} {seed}")), **KINDS[kind]).copy(np.float32)
    one_at_a_time = model.config.copy or model.config.arch == "transducer"
    assert_steps_equal_the_whole_pass(
        model, tmp_path, [1] * 9 if one_at_a_time else [3, 1, 1, 4, 1]
    )


@pytest.mark.parametrize("encoder", ["bytenet", "transformer"])
def test_the_parallel_decoder_takes_any_two_lengths(encoder, tmp_path):
    fixed = {"arch": "nat", "nat_method": "length", "nat_encoder": encoder}
    model = random_model(Draw(random.Random(encoder)), **fixed).copy(np.float32)
    networks, rng = opened(model, tmp_path), np.random.default_rng(0)
    for lengths in (1, 1), (2, 3), (4, 7), (9, 2), (30, 61):
        source, ids = (rng.integers(SYMBOLS, size=(2, n)) for n in lengths)
        memory, ours = (
            networks["encoder"](source=source),
            model.encode(Sequences.of(source), Run())[0],
        )
        logits = networks["decoder"](ids=ids, **memory)["logits"].reshape(ids.size, -1)
        assert_allclose(logits, model.decode(Sequences.of(ids), ours, Run())[0], atol=1e-4)
        assert_allclose(memory["lengths"], model.length_logits(ours, Run())[0], atol=1e-4)


class Applied(Layer):
    def __init__(self, function):
        self.function = function

    def forward(self, x, run):
        return self.function(x, run.packing_of(x)), None


def own_model(layer):
    class Own(Model):
        def __init__(self, config, vocabulary):
            super().__init__(config, vocabulary)
            self.decoder = Sequential(Embedding(SYMBOLS, 12), layer)

    return Own(ModelConfig(), Vocabulary(SYMBOLS)).initialize()


WITH_PACKING = [
    lambda x, p: x * np.cos(p.positions[:, None] * 0.1 ** np.arange(12)).astype(x.dtype),
    lambda x, p: x + ops.gather_rows(np.eye(12, dtype=x.dtype), np.minimum(p.positions, 3) - 1),
    lambda x, p: ops.repeat_heads(x[:, :6].copy(), 3, 2) * x.astype(bool) + np.tanh(x),
]


@pytest.mark.parametrize("function", [*(lambda x, _, f=f: f(x) for f in FUNCTIONS), *WITH_PACKING])
def test_array_arithmetic(function, tmp_path):
    assert_steps_equal_the_whole_pass(own_model(Applied(function)), tmp_path, [2, 1, 4])


def test_every_recorded_op_has_nodes():
    missing = {name for name in WHOLE_OPS - ELEMENTWISE if not hasattr(Calls, name)}
    assert missing == {"convolve", "repeat_heads", "relu", "tanh"}  # lowered, or ONNX's own


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (SelfAttention(12, 2), "attention to the target's later tokens"),
        (Convolution(12, 12, 3, padding="centred"), "convolution over the target's later tokens"),
        (Applied(lambda x, p: ops.gather_rows(ops.sequence_mean(x, p), p.owners)), "sequence_mean"),
    ],
)
def test_what_a_cache_cannot_hold_is_refused(layer, cause, tmp_path):
    with pytest.raises(UnrecordableError, match=cause):
        write_networks(own_model(layer), tmp_path)
