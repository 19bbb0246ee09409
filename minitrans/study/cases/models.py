"""Cases for whole models, and for each objective on top of one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import methods as O
from ...layers import Run
from ...models import Encoder, Model, ModelConfig, Vocabulary, build_model
from ...models.nat import ParallelLoss
from ...models.objective import Objective, TeacherForcing
from ...packing import Batch, Sequences
from ...runs.objectives import write
from ...text.fitting import fit_tokenizer
from ..checking.subjects import WithLoss
from .draw import Draw
from .layers import Case

SYMBOLS = 7


def small_model(d: Draw, pairs: bool = True, **fixed: Any) -> Model:
    """Whatever is not fixed is drawn."""
    config = ModelConfig(
        width=d.size(4, 6),
        layers=1,
        dropout=d.choice([0.0, 0.2]),
        heads=d.size(1, 3),
        kv_heads=d.choice([None, 1]),
        head_width=2,
        bias=d.flag(),
        ff_width=d.size(2, 5),
        activation=d.choice(["relu", "gelu", "swiglu"]),
        norm=d.choice(["layer", "rms", "layer", "none"]),
        norm_position=d.choice(["pre", "post"]),
        positions=d.choice(["sinusoidal", "learned", "rotary", "none"]),
        max_positions=64,
        tie_embeddings=d.flag(),
        kernel=d.size(2, 3),
        unfold_ratio=d.choice([0.5, 1.2]),
        canvas_ratio=1.5,
        canvas_extra=1,
        length_range=3,
        coverage=d.flag(),
    ).changed(**fixed)
    shared = pairs and (config.copy or d.flag())
    return build_model(config, Vocabulary(SYMBOLS, SYMBOLS if pairs else None, shared))


def small_batch(d: Draw, model: Model) -> Batch:
    target = d.sentences(SYMBOLS)
    if isinstance(model, Encoder):  # each output pools two pieces
        pieces = target.packing.resized(lambda lengths: 2 * lengths)
        source = Sequences(d.ids(pieces.tokens, SYMBOLS), pieces)
        return Batch(source, Sequences(2 * target.packing.places, target.packing), target.ids)
    if model.encoder is None:
        return Batch.of_text(target)
    return Batch.of_pairs(d.sentences(SYMBOLS + 2 * model.config.copy, len(target)), target)


def _case(
    objective: Objective | None = None, pairs: bool = True, **fixed: Any
) -> Callable[[Draw], Case]:
    def case(d: Draw) -> Case:
        model = small_model(d, pairs, **fixed)
        return WithLoss(model, objective) if objective else model, small_batch(d, model), None, None

    return case


def _metric(method: str, d: Draw) -> Case:
    """Which translations get sampled has no gradient, so they are drawn once and held."""
    model = small_model(d)
    batch, tokenizer = small_batch(d, model), fit_tokenizer("chars", ["abcd"])
    reward, to_text = lambda output, reference: len(output) / 9, partial(write, tokenizer)
    training = O.MetricTraining(_PLAIN, tokenizer.end, reward, to_text, method, 2, 0.5, 0.0)
    source, target = batch.pair()
    held = training.candidates(model.initialize(d.seed, float), source, target, d.seed)

    def objective(model: Any, batch: Batch, run: Run, progress: float = 0.0) -> Any:
        return training.loss(model, source, *held, run)

    return WithLoss(model, objective), batch, None, None


_PLAIN = TeacherForcing(0.1)

MODEL_CASES: dict[str, Callable[[Draw], Case]] = {
    "Transformer": _case(),
    "Transformer lm": _case(pairs=False, layers=2),
    "Transformer without residuals": _case(residual=False),
    "Transformer copy": _case(copy=True),
    "Transformer wired": _case(wiring="adaptive", layers=2),
    "Transformer power_v": _case(norm="power_v"),
    "ByteNet": _case(arch="bytenet", layers=2),
    "ByteNet lm": _case(pairs=False, arch="bytenet", block="multiplicative"),
    "NAT": _case(arch="nat", nat_encoder="transformer"),
    "NAT bytenet": _case(arch="nat", nat_encoder="bytenet"),
    "RNN": _case(arch="rnn", attention="location"),
    "RNN copy": _case(arch="rnn", copy=True),
    "RNN lm": _case(pairs=False, arch="rnn"),
    "Transducer": _case(arch="transducer", heads=1, width=4, token_dropout=0.2),
    "Transducer copy": _case(arch="transducer", heads=2, width=4, copy=True),
    "Encoder labels": _case(arch="encoder", token_dropout=0.3),
    "Encoder tags": _case(arch="encoder", per_word=True),
    "Encoder bert labels": _case(arch="encoder", body="bert", activation="erf_gelu"),
    "Encoder bert tags": _case(arch="encoder", body="bert", per_word=True),
    "Transformer ensemble": _case(ensemble=2),
}
LOSS_CASES: dict[str, Callable[[Draw], Case]] = {
    "TeacherForcing": _case(_PLAIN),
    "GuidedAttention": _case(O.GuidedAttention(_PLAIN, 1.0, 0.2)),
    "CoverageLoss": _case(O.CoverageLoss(_PLAIN, 1.0), arch="rnn"),
    "ScheduledSampling": _case(O.ScheduledSampling(_PLAIN, 0.5, "linear", 2), pairs=False),
    "TokenNoise": _case(O.TokenNoise(_PLAIN, 0.5), pairs=False),
    "HideWords": _case(O.HideWords(TeacherForcing(), np.arange(SYMBOLS) < 3, 1.0), copy=True),
    "MadeUpStems": _case(O.MadeUpStems(_PLAIN, np.arange(3, SYMBOLS), 1.0, kept=0)),
    "EachMember": _case(O.EachMember(_PLAIN), ensemble=2),
    **{
        f"ParallelLoss {method}": _case(
            ParallelLoss(0.1, method == "length"), arch="nat", nat_method=method
        )
        for method in ("ctc", "length", "canvas", "mask_predict")
    },
    "MetricTraining risk": partial(_metric, "risk"),
    "MetricTraining self_critical": partial(_metric, "self_critical"),
}
