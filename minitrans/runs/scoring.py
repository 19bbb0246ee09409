"""How likely a model finds given text. Unknown text counts as spelt out, never as predicted."""

from collections.abc import Sequence

import numpy as np

from ..backend import Array
from ..models import ARCHITECTURES, Model
from ..packing import Sequences
from ..text.codec import Codec
from ..text.unknown import Unknown
from ..training.batching import Examples, PairExamples
from ..training.measure import objective_losses
from ..workers import Workers, shard_cuts
from .notices import report, unknown_in_sources
from .prompts import PromptExamples, prompt_examples
from .translating import line_limit, too_long

Pairs = Sequence[tuple[str, str]]
_GROUPS = 64


def has_own_objective(model: Model) -> bool:
    """Our objectives are judged by the likelihood that they serve. A user's judges itself."""
    return type(model).objective not in {kind.objective for kind in ARCHITECTURES.values()}


def example_losses(
    model: Model,
    examples: Examples,
    workers: Workers,
    most: int | None = None,
    by_objective: bool = False,
) -> Array:
    """(2, examples): each example's nats and tokens. `most` tokens are an even sample of them.

    With `by_objective`, the model's own objective, if it has one, gives the loss. That is one sum
    for a batch, so a sample is then scored in groups, and anything else an example at a time.
    """
    chosen, lengths = examples.order(None)
    if most is not None and examples.tokens > most:
        sample = np.linspace(0, len(chosen) - 1, max(1, len(chosen) * most // examples.tokens))
        chosen, lengths = chosen[sample.astype(int)], lengths[sample.astype(int)]
    if by_objective and has_own_objective(model):
        groups = np.array_split(chosen, min(len(chosen), _GROUPS) if most else len(chosen))
        return objective_losses(model, model.objective(), examples.batch, groups, workers)

    def measure(cut: tuple[int, int]) -> Array:
        batch = examples.batch(chosen[cut[0] : cut[1]])
        tokens = np.bincount(batch.inputs.packing.owners, batch.weights, len(batch))
        return np.stack([model.negative_log_likelihood(batch), tokens])

    found = workers.map(measure, shard_cuts(lengths, workers.threads, 1024))
    return np.concatenate([np.zeros((2, 0)), *found], axis=1)


def pair_examples(model: Model, codec: Codec, pairs: Pairs) -> Examples:
    """Pairs to score, none left out and none cut."""
    examples: Examples
    if codec.source is None:
        examples = prompt_examples(codec, pairs)
        lengths = examples.texts.packing.lengths - 1
    else:
        examples = PairExamples(*codec.pairs(pairs), codec.target.start)
        lengths = np.maximum(examples.source.packing.lengths, examples.target.packing.lengths) - 1
    for i in np.flatnonzero(lengths > line_limit(model)):
        raise too_long(f"pair {i + 1}", lengths[i], line_limit(model))
    return examples


def pair_losses(
    model: Model, codec: Codec, pairs: Pairs, workers: Workers, by_objective: bool = False
) -> tuple[Array, Array, Unknown]:
    """Each pair's nats and tokens, and what is unknown in the targets."""
    examples = pair_examples(model, codec, pairs)
    nats, tokens = example_losses(model, examples, workers, by_objective=by_objective)
    sources, targets = [source for source, _ in pairs], [target.strip() for _, target in pairs]
    report(unknown_in_sources(codec, sources), "the source text")
    unknown = report(codec.unknown_targets(targets, sources), "the target text")
    return nats + unknown.nats, tokens, unknown


def line_losses(
    model: Model,
    codec: Codec,
    lines: Sequence[str],
    window: int | None,
    workers: Workers,
    by_objective: bool = False,
) -> tuple[Array, Array, Unknown]:
    """The same for lines, each from its start to its end. A long one is read a window at a time."""
    examples, most = codec.lines(lines), window or line_limit(model) + 1
    windows, owners = [], []
    for number, ids in enumerate(examples.lines.tolist()):
        if window is None and len(ids) > most:
            raise too_long(f"line {number + 1}", len(ids) - 1, most - 1)
        ids = [examples.start, *ids]
        for first in range(0, len(ids) - 1, most):
            windows.append(ids[first : first + most + 1])
            owners.append(number)
    pieces = PromptExamples(Sequences.of(windows), np.ones(len(windows), np.int64))
    losses = example_losses(model, pieces, workers, by_objective=by_objective)
    nats, tokens = (np.bincount(owners, row) for row in losses)
    unknown = report(codec.unknown_targets(lines), "the text")
    return nats + unknown.nats, tokens, unknown
