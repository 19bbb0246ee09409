"""An export is read back from its files, and compared with the run on made-up input."""

import runpy
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ... import ops
from ...backend import Array, Ids
from ...errors import InputError
from ...layers import Run
from ...models import NAT, Model
from ...ops.contract import require
from ...packing import Batch, Sequences
from ...runs.trained import Trained
from ...runs.translating import line_limit
from ..families.family import Family
from ..importing import read_checkpoint

TOLERANCE = 1e-4  # of the largest logit
_UNLIKELY = -8.0  # see `_compare`
_TIE = 1e-4  # between two log-probabilities that rounding may put in either order
_WRITTEN = 12  # tokens of a language model's to compare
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


def check_checkpoint(trained: Trained, family: Family, folder: Path) -> None:
    _, codec, model = read_checkpoint(family, folder)
    ours, theirs = trained.codec.target, codec.target
    for line in made_up_lines(trained):
        wanted = ours.encode_all([trained.codec.cased(line)])[0]
        same = np.array_equal(theirs.encode_all([line])[0], wanted)
        require(same, f"its tokeniser would give other ids for {line!r}")
    ids = _made_up_ids(model, model.vocabulary.target, 40)
    _compare(_logits(model, None, ids), _logits(trained.model, None, ids))


def check_onnx(trained: Trained, folder: Path) -> None:
    """By run.py itself: the logits of its steps against a whole pass, and then the text."""
    try:
        script = runpy.run_path(str(folder / "run.py"))
        task = script["load"]()
        for source_length, length in (1, 2), (9, 40):
            _check_logits(trained.model, script, task, source_length, length)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no base of their own
        raise InputError(f"ONNX Runtime says: {' '.join(str(error).split())}") from None
    lines = made_up_lines(trained)
    if trained.translates:
        short = {} if task.source else {"max_length": _WRITTEN}
        lines = [line for line in lines if len(task.read(line)) <= line_limit(trained.model)]
        with trained._workers() as workers:
            found: Any = trained._writer(beam=1, **short)(lines, workers)
        wanted = [best[0].text for best in found]
    else:
        with trained._workers() as workers:
            generator = trained._generator("")[0]
            prompts = map(trained.codec.cased, lines)
            texts = [
                generator.samples(x, 1, _WRITTEN, workers, temperature=0)[0].text for x in prompts
            ]
        wanted = [line + text for line, text in zip(lines, texts, strict=True)]
    if not task.source:
        task.settings["max_tokens"] = _WRITTEN
    for line, text, ours in zip(lines, task(lines), wanted, strict=True):
        agrees = text == ours or _meets_a_tie(task, line)
        require(agrees, f"run.py would write {text!r} for {line!r}, where the run writes {ours!r}")


def _check_logits(model: Model, script: Any, task: Any, source_length: int, length: int) -> None:
    source, memory, ids = None, {}, _made_up_ids(model, model.vocabulary.target, length)
    if task.encoder:
        source = _made_up_ids(model, model.vocabulary.source or 0, source_length)
        memory = task.encoder(source=source)
    if isinstance(model, NAT):
        _compare(task.decoder(ids=ids, **memory)["logits"], _logits(model, source, ids))
        return
    steps = script["Steps"](task.decoder, memory, None)
    found: list[Array] = []
    first = 1 if task.encoder else ids.shape[1] // 2  # a prompt goes in whole
    for start, stop in pairwise([0, *range(first, ids.shape[1] + 1)]):
        if task.encoder and found:  # after a token that it rules out, a transducer is all rounding
            ids[:, start] = found[-1].argmax(axis=1)
        found.append(steps.feed(ids[:, start:stop])[:, : model.vocabulary.target])
    wanted = _logits(model, source, ids)  # (batch, length, vocabulary)
    _compare(np.stack(found, axis=1), wanted[:, first - 1 :, : model.vocabulary.target])


def _made_up_ids(model: Model, size: int, length: int) -> Ids:
    shape = 2, min(length, model.config.position_limit or length)
    return np.random.default_rng(length).integers(size, size=shape)


def _logits(model: Model, source: Ids | None, ids: Ids) -> Array:
    sources, inputs = None if source is None else Sequences.of(source), Sequences.of(ids)
    if isinstance(model, NAT):
        logits, _ = model.decode(inputs, model.encode(sources, Run())[0], Run())
    else:
        logits, _ = model(Batch(sources, inputs, inputs.ids), Run())
    return logits.reshape(*ids.shape, -1)


def _compare(found: Array, wanted: Array) -> None:
    """Log-probabilities count down to a floor, as the logarithm magnifies a tiny one's rounding."""
    if np.allclose(np.logaddexp.reduce(wanted, axis=-1), 0, atol=1e-3):
        found, wanted = np.maximum(found, _UNLIKELY), np.maximum(wanted, _UNLIKELY)
    scale = max(1.0, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    with np.errstate(invalid="ignore"):  # both may be -inf
        error = np.where(found == wanted, 0, np.abs(found - wanted)).max()
    require(error <= TOLERANCE * scale, f"its logits would differ from the run's by {error:.3g}")


def _meets_a_tie(task: Any, line: str) -> bool:
    """Whether rounding could decide a token of this line, or which slots Mask-Predict empties."""
    decoder, gaps = task.decoder, [np.inf]

    class Watched:
        inputs = decoder.inputs

        def __call__(self, **given: Any) -> Any:
            found = decoder(**given)
            log_p = ops.log_softmax(found["logits"].reshape(-1, found["logits"].shape[-1]))
            log_p[:, task.settings["unwritable"]] = -np.inf
            second, best = np.sort(log_p, axis=1)[:, -2:].T
            gaps.extend(best - second)
            if task.settings.get("passes", 1) > 1:
                gaps.extend(np.diff(np.sort(best)))
            return found

    task.decoder = Watched()
    task([line])
    task.decoder = decoder
    return min(gaps) < _TIE
