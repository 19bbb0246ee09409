"""The replayed training step, on the stand-in that captures."""

import json
import os

import numpy as np
import pytest

import minitrans
from minitrans import Batch, DivergenceError, InputError, Sequences, ops
from minitrans.backend import array_module, like, to_host
from minitrans.layers import Layer, Sequential
from minitrans.methods.lora import add_lora
from minitrans.models import ModelConfig, Vocabulary, build_model, fusions
from minitrans.models.objective import token_loss
from minitrans.runs.settings import RunConfig
from minitrans.training.loop import Loop
from minitrans.training.replay import step as replay_module
from minitrans.training.trainer import Trainer
from minitrans.workers import Workers
from minitrans_kernels.cuda.graph import Graph
from tests.support.toys import PAIRS, TINY

SMALL = {"width": 16, "heads": 1, "layers": 1, "ff_width": 16, "dropout": 0.1}


def batch(seed, pairs=False, count=4):
    rng = np.random.default_rng(seed)

    def side():
        return Sequences.of(rng.integers(3, 11, n) for n in rng.integers(1, 7, count + seed % 2))

    source, target = side() if pairs else None, side()
    return Batch(source, target.shifted(0), target.ids)


def trainer(device, pairs=False, extra=None, train=None, objective=None, **shape):
    small = {"width": 8, "layers": 2, "dropout": 0.1} if "arch" in shape else SMALL
    config = RunConfig(**{"precision": "float32"} | (train or {}))
    model = build_model(ModelConfig(**small | shape), Vocabulary(11, 11 if pairs else None, pairs))
    if extra:
        first, *rest = model.decoder
        model.decoder = Sequential(first, extra(), *rest)
    if config.lora:
        add_lora(model, config.lora)
    model.initialize(device=device)
    if config.freeze:
        model.freeze(config.freeze)
    return Trainer(model, config, Workers(1), objective or model.objective(0.1))


def assert_follows_the_cpu(batches, before_step=lambda i: None, **settings):
    """Step by step, at equal weights."""
    cpu, gpu = trainer("cpu", **settings), trainer("cuda", **settings)
    for i, each in enumerate(batches):
        before_step(i)
        before = to_host(gpu.model.weights.flat)
        cpu.model.weights.flat[...] = before
        wanted, found = (t.step(each, 0.01 * (i + 1), i / 10) for t in (cpu, gpu))
        assert [x.item() for x in found] == pytest.approx([x.item() for x in wanted], 1e-4)
        np.testing.assert_allclose(to_host(gpu.grads.flat), cpu.grads.flat, atol=2e-5)
        # Adam makes a full step of a gradient that is all rounding, such as the key's bias.
        clear = np.flatnonzero(abs(cpu.grads.flat) > 1e-4)
        after = to_host(gpu.model.weights.flat)
        np.testing.assert_allclose(after[clear], cpu.model.weights.flat[clear], atol=2e-4)
    return gpu


CASES = {
    "text": {},
    "pairs, Muon": {"pairs": True, "positions": "rotary", "train": {"optimizer": "muon"}},
    "SGD, accumulate": {
        "norm": "rms", "activation": "gelu", "positions": "learned", "max_positions": 6,
        "norm_position": "post", "train": {"optimizer": "sgd", "accumulate": 2},
    },
    "modern": {
        "heads": 2, "head_width": 16, "kv_heads": 1, "activation": "swiglu", "bias": False,
        "positions": "rotary", "tie_embeddings": False,
    },
    "bare, frozen": {
        "norm": "none", "positions": "none", "residual": False, "train": {"freeze": "*.key.*"},
    },
    "wired, LoRA": {"pairs": True, "wiring": "full", "train": {"lora": 2}},
    "ByteNet pairs": {"arch": "bytenet", "pairs": True, "train": {"optimizer": "muon"}},
    "ByteNet text": {"arch": "bytenet", "block": "multiplicative", "layers": 1},
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_replay_follows_the_cpu(card, name, capsys):
    batches = [batch(seed, "pairs" in CASES[name]) for seed in range(3)]
    gpu = assert_follows_the_cpu(batches, **CASES[name])
    assert capsys.readouterr().err == ""
    assert gpu.replay.captures <= 3
    waits, replays = card.cuda.state.waits, card.cuda.state.replays
    gpu.step(batches[0], 0.01)
    assert card.cuda.state.waits == waits
    assert card.cuda.state.replays == replays + gpu.config.accumulate + 1


def test_a_head_that_goes_in_pieces_is_replayed(card, monkeypatch):
    monkeypatch.setitem(fusions.MOST_LOGITS, "cupy", 11 * 20)
    assert assert_follows_the_cpu([batch(0), batch(1)]).replay


def test_a_card_without_tf32_replays_with_plain_kernels(card, monkeypatch):
    monkeypatch.setattr(card.cuda.Device, "compute_capability", "75")
    batches = [batch(0, True), batch(1, True)]
    assert assert_follows_the_cpu(batches, pairs=True, train={"precision": "tf32"}).replay


def test_sizes_past_the_last_graph_run_op_by_op_with_the_same_bits(card, monkeypatch, capsys):
    found = []
    for most in (64, 2):
        monkeypatch.setattr(replay_module, "MOST_GRAPHS", most)
        gpu = trainer("cuda", train={"precision": "tf32"})
        for count in (4, 12, 12):
            gpu.step(batch(0, count=count), 0.01)
        assert gpu.replay.captures == min(most, 3)
        found.append(gpu.model.weights.flat.get())
    np.testing.assert_array_equal(*found)
    assert capsys.readouterr().err.count("notice") == 1


class Shift(Layer):
    """Adds the token before, with an index that it makes on the host."""

    def forward(self, x, run):
        rows = np.where(run.packing.places > 0, np.arange(len(x)) - 1, -1)
        return x + ops.gather_rows(x, rows), lambda dy: dy + ops.scatter_rows(dy, rows, len(x))


class Scale(Layer):
    def forward(self, x, run):
        factor = self.factor(x, run)
        return x * factor, lambda dy: dy * factor


class ByLongest(Scale):
    def factor(self, x, run):
        return 1 / int(run.packing.longest)


@pytest.mark.parametrize("layer", [Shift, ByLongest])
def test_a_user_s_layer_is_replayed(card, layer):
    batches = [batch(seed, count=2) for seed in (0, 1, 2, 4)]
    assert len({each.inputs.packing.longest for each in batches}) > 1
    assert assert_follows_the_cpu(batches, extra=layer).replay


class Uploads(Scale):
    def factor(self, x, run):
        return array_module(x).asarray(np.full(1, 2, np.float32))


class Waits(Scale):
    def factor(self, x, run):
        return 1.0 + (float(x[0, 0]) > 99)


class Seeded(Scale):
    def factor(self, x, run):
        return 1 + np.random.default_rng(int(run.key)).random()


class ByTokens(Scale):
    def factor(self, x, run):
        return 9 / len(x)


class Stale(Scale):
    """Stands for any fault that shows only in a graph."""

    def factor(self, x, run):
        return 1.01 if array_module(x) is not np and array_module(x).cuda.state.graph else 1.0


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Uploads, "an upload"),
        (Waits, "waiting"),
        (Seeded, "Python number"),
        (ByTokens, "padding the batch changes"),
        (Stale, "replay changes the gradient"),
    ],
)
def test_what_cannot_be_replayed_runs_op_by_op_with_one_notice(card, layer, cause, capsys):
    assert assert_follows_the_cpu([batch(0), batch(1)], extra=layer).replay is None
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_graph_is_compared_again_later(card, capsys, monkeypatch):
    """The environment is out of sight of the check of Python values."""

    class Outside(Scale):
        def factor(self, x, run):
            return float(os.getenv("FACTOR", "1"))

    gpu = trainer("cuda", extra=Outside)
    gpu.step(batch(0), 0.01)
    assert gpu.replay
    monkeypatch.setenv("FACTOR", "1.5")
    gpu.optimizer.steps = 64
    gpu.step(batch(0), 0.01)
    assert "replay changes" in capsys.readouterr().err


def test_a_python_value_that_changes_acts_at_the_next_step(card, capsys):
    temperature = 1.0

    class Cooling(Scale):
        def factor(self, x, run):
            return 1 / temperature

    def cool(step):
        nonlocal temperature
        temperature = [1.0, 1.0, 0.5][step]

    gpu = assert_follows_the_cpu([batch(0)] * 3, cool, extra=Cooling)
    assert gpu.replay.captures == 3  # one for each temperature, and the update
    assert capsys.readouterr().err == ""


def test_a_layer_that_counts_its_passes_runs_op_by_op(card, capsys):
    class Counting(Scale):
        calls = 0

        def factor(self, x, run):
            self.calls += 1
            return 1 + self.calls * 1e-9

    assert assert_follows_the_cpu([batch(0)], extra=Counting).replay is None
    assert "Python number" in capsys.readouterr().err


def fed(model, batch, run, progress):
    """Its weight changes with the run, but reaches the device through the feed."""
    logits, backward = model(batch, run)
    loss, loss_backward = token_loss(logits, batch.targets, 0.0, batch.weights)
    weight = like(1 + progress, logits)
    return weight * loss, lambda dloss: backward(weight * loss_backward(dloss))


def frozen(model, batch, run, progress):
    loss, backward = model.objective()(model, batch, run)
    return float(1 + progress) * loss, lambda dloss: backward(float(1 + progress) * dloss)


def unweighted(model, batch, run, progress):
    """A small second term that would count the padding."""
    logits, backward = model(batch, run)
    loss, loss_backward = token_loss(logits, batch.targets, 0.0, batch.weights)
    penalty = 1e-3 * (logits * logits).sum()
    return loss + penalty, lambda dloss: backward(loss_backward(dloss) + 2e-3 * dloss * logits)


@pytest.mark.parametrize(
    ("objective", "cause"), [(fed, ""), (frozen, "Python number"), (unweighted, "padding")]
)
def test_a_user_s_objective_is_replayed_unless_that_would_change_it(card, objective, cause, capsys):
    gpu = assert_follows_the_cpu([batch(0), batch(1)], objective=objective)
    assert (gpu.replay is None) == bool(cause)
    assert cause in capsys.readouterr().err


def test_the_checks_hold_one_tensor_at_a_time_on_the_host(card, monkeypatch):
    gpu, sizes = trainer("cuda"), []
    get = card.ndarray.get
    monkeypatch.setattr(card.ndarray, "get", lambda x: (sizes.append(x.size), get(x))[1])
    gpu.step(batch(0), 0.01)
    assert gpu.replay.captures == 2
    assert max(sizes) == max(p.size for p in gpu.model.parameters().values())


def test_a_stale_feed_is_caught_behind_matrices_of_zeros(card, monkeypatch, capsys):
    """Only the attention's spans are wrong, and no gradient reaches it at the first step."""
    upload = Graph.upload

    def frozen_spans(self, values, dtype):
        stale = np.ndim(values) == 2
        return upload(self, values._record.values[values._slot] if stale else values, dtype)

    monkeypatch.setattr(Graph, "upload", frozen_spans)
    trainer("cuda", branch_gain=0).step(batch(0), 0.01)
    assert "replay changes the gradient" in capsys.readouterr().err


def test_graphs_keep_to_half_of_the_memory(card, capsys):
    def held(gpu):
        return sum(size * len(free) for (_, size), free in gpu.replay.arena.pool.free.items())

    small, large = batch(0), batch(0, count=12)
    alone = trainer("cuda")
    alone.step(large, 0.01)  # which also makes each stream's workspace
    card.cuda.state.free_bytes = 2 * held(alone) + 4096
    gpu = assert_follows_the_cpu([small, large])  # the small graph makes way
    assert gpu.replay.captures == 4
    card.cuda.state.free_bytes = 4096
    assert assert_follows_the_cpu([small]).replay is None
    assert "memory" in capsys.readouterr().err


def test_a_bad_id_is_refused_as_on_the_cpu(card, capsys):
    gpu, bad = trainer("cuda"), batch(0)
    gpu.step(bad, 0.01)
    bad.inputs.ids[3] = 11
    with pytest.raises(InputError, match="id 11 is outside"):
        gpu.step(bad, 0.01)
    assert capsys.readouterr().err == ""


RUN = TINY | SMALL | {"steps": 6, "batch_tokens": 16, "validations": 1}
RUN |= {"device": "cuda", "trains_on": "cuda"}


def test_the_command_trains_by_replay_and_resumes_exactly(card, cli, tmp_path, monkeypatch):
    data = tmp_path / "pairs.tsv"
    data.write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS[:20]))
    options = [f"--set={name}={RUN[name]}" for name in RUN if name not in ("device", "quiet")]

    def train(name, *more):
        return cli("train", data, "--out", tmp_path / name, "--device", "cuda", *options, *more)

    status, _, said = train("whole")
    assert (status, "op by op" in said) == (0, False)
    assert card.cuda.state.replays >= 12
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "finished", lambda self: self.state.step == 3)
        train("halves")
    assert train("halves", "--resume")[0] == 0
    whole, halves = (logged(tmp_path / name) for name in ("whole", "halves"))
    assert len(whole) == 6
    assert whole == halves


def test_a_callback_sees_each_step_as_it_ends(card, tmp_path):
    seen = []

    def note(step):
        norm = np.linalg.norm(step.grads.flat.get())
        seen.append((step.step, step.loss, pytest.approx(norm, 1e-5)))
        assert list(step.weights) == list(step.grads)

    minitrans.train(PAIRS[:20], tmp_path / "run", callback=note, **RUN | {"steps": 2})
    assert seen == logged(tmp_path / "run")


def logged(folder):
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(r["step"], r["loss"], r["grad_norm"]) for r in records if "loss" in r]


def test_a_late_read_names_the_step_that_diverged(card, tmp_path, monkeypatch):
    """Later steps, whose gradients are finite, must not move the weights either."""
    step, seen = Trainer.step, []

    def poisoned(self, batch, lr, progress):
        if len(seen) == 2:
            object.__setattr__(
                batch, "weights", np.r_[1, -1, 1e-60, np.zeros(len(batch.targets) - 3)]
            )
        result = step(self, batch, lr, progress)
        seen.append(self.model.weights.flat._values.copy())
        assert self.replay
        return result

    monkeypatch.setattr(Trainer, "step", poisoned)
    monkeypatch.setattr("minitrans.training.loop.Stopwatch.lap", lambda self: 1e-3)
    with pytest.raises(DivergenceError, match="at step 3:"), np.errstate(all="ignore"):
        minitrans.train(PAIRS[:20], tmp_path / "run", **RUN)
    assert len(seen) == 6
    assert (seen[0] != seen[1]).any()
    np.testing.assert_array_equal(seen[1], seen[-1])
