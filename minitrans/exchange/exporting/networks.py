"""A model as the encoder's and the decoder's graphs.

Every layer comes from a record, but for two that a record cannot hold because they write into the
columns that the source's ids name: the pointer of `copy`, and the transducer's reader. An ensemble
may be of either, so its members are taken one by one.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx.parser import parse_graph

from ... import ops
from ...backend import Array
from ...compiler import Record, record, record_layer, record_model
from ...compiler.record import expect
from ...layers import Run, Sequential
from ...methods.copying import PointerGenerator
from ...methods.ensemble import Mixture, members
from ...models import NAT, ByteNet, Encoder, Model
from ...models.encoder import Pool
from ...models.transducer.reader import SourceReader
from ...packing import Sequences
from ...special import END, START
from .calls import Calls
from .graph import Dims, Graph

_TINY = 1e-20  # a graph has no gradient to lose, so it keeps probabilities, with this floor


def write_networks(model: Model, folder: Path) -> None:
    """Raises `UnrecordableError` with what the graph cannot express."""
    g = Graph(folder)
    source = None if model.encoder is None else _unfolded(g, model)
    calls = Calls(g, source, stepwise=not isinstance(model, NAT))
    lengths: list[str] = []
    if isinstance(model, NAT):
        logits, *lengths = _parallel(calls, model)
        g.declare("logits", np.float32, ["batch", "target", "vocabulary"], logits)
    else:
        logits = g.Squeeze(_next_logits(calls, model), [1])
        g.declare("logits", np.float32, ["batch", "vocabulary"], logits)
    outputs = ["logits", *calls.presents]
    g.save("decoder", outputs)
    if source:
        read = g.cut(outputs)[1]
        g.save("encoder", ([x for x in calls.memories if x in read] or calls.memories) + lengths)


def write_classifier(model: Encoder, folder: Path) -> None:
    """One graph. Its input `pooling` says how much each piece counts in each output."""
    g = Graph(folder)
    calls = Calls(g, g.declare("source", np.int64, ["batch", "tokens"]), stepwise=False)
    pool, *layers = model.decoder
    expect(type(pool) is Pool and type(model).forward is Model.forward, "its own way to pool")
    encoding = record(lambda source, _: [model.encoder(source.ids, Run().over(source.packing))[0]])
    head = record_layer(Sequential(*layers), np.zeros((1, model.config.width), np.float32))
    pooling = g.declare("pooling", np.float32, ["batch", "target", "tokens"])
    calls.tensors[head.calls[0].result] = g.MatMul(pooling, calls.add(encoding)[0])
    logits = g.declare("logits", np.float32, ["batch", "target", "classes"], calls.add(head)[0])
    g.declare("probabilities", np.float32, ["batch", "target", "classes"], g.Softmax(logits))
    g.save("classifier", ["logits", "probabilities"])


def _unfolded(g: Graph, model: Model) -> str:
    """The encoder's input, as `model.unfold` would give it."""
    ids, unfold = g.declare("source", np.int64, ["batch", "tokens"]), type(model).unfold
    if unfold is Model.unfold:
        return ids
    expect(unfold is ByteNet.unfold, f"{type(model).__name__}.unfold")
    c, length = model.config, g.size(ids, 1)
    scaled = g.Mul(g.cast(length, np.float64), np.float64(c.unfold_ratio))
    unfolded = g.cast(g.Ceil(g.Add(scaled, np.float64(c.unfold_extra - 1e-9))), np.int64)
    return g.Pad(ids, g.vector(0, 0, 0, g.Max(g.Sub(unfolded, length), 0)), model.vocabulary.source)


def _record_decoder(model: Model, decode: Callable[[Sequences, Run], list[Array]]) -> Record:
    def forward(source: Sequences, inputs: Sequences) -> list[Array]:
        memory, _ = model.encode(source, Run())
        return decode(inputs, Run().over(inputs.packing, memory))

    return record(forward)


def _parallel(calls: Calls, model: NAT) -> list[str]:
    """Every slot's logits and, if it predicts the length, the name of those logits."""

    def decode(inputs: Sequences, run: Run) -> list[Array]:
        memory = run.require_memory()
        lengths = [model.length_logits(memory, Run())[0]] if model.config.predicts_length else []
        return [model.decode(inputs, memory, Run())[0], *lengths]

    g, (logits, *lengths) = calls.g, calls.add(_record_decoder(model, decode))
    dims = ["batch", "lengths"]
    return [logits, *(g.declare("lengths", np.float32, dims, g.Squeeze(x, [1])) for x in lengths)]


def _next_logits(calls: Calls, model: Model) -> str:
    """(batch, 1, vocabulary)"""
    if type(model.decoder) is Mixture:
        g, apart = calls.g, members(model)
        logs = g.Concat(*(g.LogSoftmax(_next_logits(calls, member)) for member in apart), axis=1)
        return g.Sub(g.ReduceLogSumExp(logs, [1]), math.log(len(apart)))
    if type(model.decoder) is SourceReader:
        return _reader(calls, model, model.decoder)
    if type(model.decoder) is PointerGenerator:
        return _pointer(calls, model, model.decoder)
    return calls.add(record_model(model), last_only=True)[0]


def _log_with_copies(calls: Calls, written: str, copied: str) -> str:
    """log P, from the shares of the vocabulary, (batch, 1, size), and of each source token.

    A source's unknown words have the ids from `size` on.
    """
    g = calls.g
    widened = g.Pad(written, g.vector(0, 0, 0, 0, 0, g.size(calls.source, 1)))
    p = g.ScatterElements(widened, g.Unsqueeze(calls.source, [1]), copied, axis=2, reduction="add")
    return g.Log(g.Add(p, _TINY))


def _pointer(calls: Calls, model: Model, pointer: PointerGenerator) -> str:
    def decode(inputs: Sequences, run: Run) -> list[Array]:
        h, _ = pointer.body(inputs.ids, run)
        switch, _ = pointer.gate(h, run)
        written = ops.softmax(pointer.head(h, run)[0][:, : pointer.size])
        return [ops.sigmoid(switch) * written, ops.sigmoid(-switch)]  # 1 - sigmoid would round to 0

    g, found = calls.g, _record_decoder(model, decode)
    written, copying = calls.add(found)
    *_, last = (
        c for c in found.calls if c.op == "attention" and c.arguments[3:5] == ("target", "source")
    )
    weights = g.ReduceMean(calls.weights[last.result], [1, 2], keepdims=0)  # over the heads
    return _log_with_copies(calls, written, g.Mul(copying, g.Unsqueeze(weights, [1])))


def _reader(calls: Calls, model: Model, reader: SourceReader) -> str:
    """One step of the reader, under its names. The state is the last step's joint and a."""

    def decode(inputs: Sequences, run: Run) -> list[Array]:
        states, _ = reader.body(inputs.ids, run)
        return [reader.query(states, run)[0], reader.key(run.require_memory().states, run)[0]]

    found = _record_decoder(model, decode)
    g, size, q = calls.g, reader.size, calls.add(found)[0]

    def cell(_: Sequences, inputs: Sequences) -> list[Array]:
        stand_in = np.zeros((1, found.outputs[0].width), np.float32)
        h = reader.relu(ops.gather_rows(stand_in, inputs.ids), Run())[0]
        return [ops.sigmoid(reader.gates(h, Run())[0]), reader.head(h, Run())[0]]

    cells = record(cell)
    calls.tensors[cells.calls[1].result] = g.Add(q, calls.carried(found.outputs[1]))
    gates, logits = calls.add(cells)  # (batch, source, 2), (batch, source, size)
    j = g.Unsqueeze(g.Range(0, g.size(calls.source, 1), 1), [1])  # (source, 1)
    inside = g.Less(j, g.Sub(g.size(calls.source, 1), 1))
    symbols = np.arange(size)
    shares = g.Softmax(g.Where(g.And(inside, symbols == END), -np.inf, logits))
    if reader.copies:  # the share of copying moves to a column of its own, after the vocabulary
        copying = g.part(shares, START, START + 1)
        shares = g.Concat(g.Where(symbols == START, 0.0, shares), copying, axis=2)
    leave = g.Where(inside, g.part(gates, 0, 1), 0.0)
    stop = g.Where(inside, g.part(gates, 1, 2), 1.0)

    dims: Dims = ["batch", "source", size + reader.copies + 1]
    b = _where_written(calls, reader, calls.past(dims))  # (batch, source, 1)
    leaving = g.Mul(b, leave)
    entering = g.cast(g.Equal(g.Add(j, calls.position), 0), np.float32)
    arriving = g.Add(g.Pad(leaving, [0, 1, 0, 0, -1, 0]), entering)  # one place to the right
    a = g.Add(g.Sub(b, leaving), g.Mul(stop, _reached(g, stop, arriving)))
    joint = g.Mul(a, shares)
    calls.present(g.Concat(joint, a, axis=2), dims)
    written = g.ReduceSum(g.part(joint, 0, size), [1])
    if not reader.copies:
        return g.Log(g.Add(written, _TINY))
    return _log_with_copies(calls, written, g.Transpose(g.part(joint, size, None), perm=[0, 2, 1]))


def _where_written(calls: Calls, reader: SourceReader, past: str) -> str:
    """b: the chance that the token just fed was written at each place. At first it is zeros."""
    g, size, token = calls.g, reader.size, calls.ids("target")
    chosen = g.cast(g.Equal(token, np.arange(size)), np.float32)  # (batch, 1, size)
    b = g.ReduceSum(g.Mul(g.part(past, 0, size), chosen), [2])
    if reader.copies:
        same = g.Equal(token, g.Unsqueeze(calls.source, [2]))
        b = g.Add(b, g.Where(same, g.part(past, size, size + 1), 0.0))
    possible = g.Greater(g.ReduceSum(b, [1]), 0.0)
    b = g.Where(possible, b, g.part(past, -1, None))  # or the token says nothing of the place
    return g.Div(b, g.Max(g.ReduceSum(b, [1]), float(np.finfo(np.float32).tiny)))


def _reached(g: Graph, stop: str, arriving: str) -> str:
    """q[j] = (1 - stop[j - 1]) q[j - 1] + arriving[j], from left to right"""
    step = """
        step (float[batch, 1] passed, float[batch, 1] passes, float[batch, 1] arriving)
            => (float[batch, 1] passing, float[batch, 1] q)
        { q = Add(passed, arriving)  passing = Mul(passes, q) }
    """
    nothing = g.Mul(g.Gather(arriving, 0, axis=1), 0.0)
    axes = {"num_scan_inputs": 2, "scan_input_axes": [1, 1], "scan_output_axes": [1]}
    return g.Scan(nothing, g.Sub(1.0, stop), arriving, body=parse_graph(step), unused=1, **axes)
