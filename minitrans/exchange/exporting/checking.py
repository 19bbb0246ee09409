"""Compare a reloaded export with its run, on synthetic input."""

import numpy as np

from ...backend import Array, Ids
from ...layers import Run
from ...models import NAT, Model
from ...ops.contract import require
from ...packing import Batch, Sequences
from ...runs.trained import Trained

TOLERANCE = 1e-4  # of the largest logit
_UNLIKELY = -8.0  # see `compare`
_AWKWARD = "", " The  Cafe\u0301, naïve ½ 今天 <s> 12! ", "a\tB;c"


def made_up_lines(trained: Trained) -> list[str]:
    """Some of the model's own tokens, in each case, and text that it may not know."""
    tokenizer, rng = trained.codec.source or trained.codec.target, np.random.default_rng(0)
    usable = np.setdiff1d(np.arange(tokenizer.size), [*tokenizer.unwritable, tokenizer.end])
    tags = [tokenizer.pieces([i])[0] for i in getattr(tokenizer, "symbol_ids", [])]
    fields = tokenizer.style.fields

    def field(column: int, count: int) -> str:
        if column in fields.tags:
            return ";".join(rng.choice(tags, 2))
        return " ".join(tokenizer.decode(rng.choice(usable, count)).splitlines())

    lines = ["\t".join(field(column, n) for column in range(fields.columns)) for n in (1, 4, 4, 7)]
    return [*lines, lines[-1].swapcase(), *_AWKWARD]


def made_up_ids(model: Model, size: int, length: int) -> Ids:
    shape = 2, min(length, model.config.position_limit or length)
    return np.random.default_rng(length).integers(size, size=shape)


def whole_pass(model: Model, source: Ids | None, ids: Ids) -> Array:
    sources, inputs = None if source is None else Sequences.of(source), Sequences.of(ids)
    if isinstance(model, NAT):
        logits, _ = model.decode(inputs, model.encode(sources, Run())[0], Run())
    else:
        logits, _ = model(Batch(sources, inputs, inputs.ids), Run())
    return logits.reshape(*ids.shape, -1)


def compare(found: Array, wanted: Array) -> None:
    """Log-probabilities are clipped below, as the logarithm magnifies a tiny one's rounding."""
    if np.allclose(np.logaddexp.reduce(wanted, axis=-1), 0, atol=1e-3):
        found, wanted = np.maximum(found, _UNLIKELY), np.maximum(wanted, _UNLIKELY)
    scale = max(1.0, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    with np.errstate(invalid="ignore"):  # both may be -inf
        error = np.where(found == wanted, 0, np.abs(found - wanted)).max()
    require(error <= TOLERANCE * scale, f"its logits would differ from the run's by {error:.3g}")
