"""Decoding a batch of ids with whichever method the model and the options call for."""

import numpy as np

from ..backend import Array, Ids
from ..errors import InputError
from ..layers import Run
from ..layers.run import Edits
from ..models import NAT, Model
from ..packing import Batch, Sequences
from .beam import beam_search
from .sampling import sample
from .search import Hypothesis, Rules
from .slots import fill_in, likely_lengths
from .stepper import stepper_for
from .tree import along_tree


def decode(
    model: Model,
    source: Sequences | None,
    start: Ids,
    rules: Rules,
    keys: list[int] | None = None,
    window: int | None = None,
    hooks: Edits = None,
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, best first.

    `start` is (sentences, count): start symbols, or prompts. `keys` seed each sentence's sampling.
    """
    if isinstance(model, NAT) and source is not None:
        return _decode_parallel(model, source, rules, Run().with_hooks(hooks))
    keys = keys or list(range(len(start)))
    stepper = stepper_for(model, source, window, keys[0] if rules.search.noise else None, hooks)
    if rules.search.beam > 1:
        return beam_search(stepper, start, rules)
    return sample(stepper, start, rules, keys)


def _decode_parallel(
    model: NAT, source: Sequences, rules: Rules, run: Run
) -> list[list[Hypothesis]]:
    """Decode with the non-autoregressive model, whose beam is the number of lengths to try."""
    c, search = model.config, rules.search
    for name in "temperature", "min_length", "max_length", "no_repeat", "noise":
        if getattr(search, name):
            raise InputError(f"{name} needs a model that writes token by token, not arch=nat")
    if rules.prefixes is not None:
        raise InputError("prefix needs a model that writes token by token, not arch=nat")
    if search.beam > 1 and not c.predicts_length:
        raise InputError(f"beam has no meaning with nat_method={c.nat_method}")
    memory, _ = model.encode(source, run)
    assert memory is not None
    if c.predicts_length:
        logits, _ = model.length_logits(memory, run)
        slots, length_log_p = likely_lengths(logits, memory.packing.lengths, c.length_range, rules)
        tries = len(slots) // len(source)
        memory.packing = memory.packing.select(np.arange(len(source)).repeat(tries))
    else:
        slots, length_log_p = model.canvas(source.packing), 0

    def logits_of(inputs: Sequences) -> Array:
        return model.decode(inputs, memory, run)[0]

    return fill_in(logits_of, slots, length_log_p, c.nat_method, rules)


def label_log_probabilities(
    model: Model,
    source: Sequences,
    labels: list[list[int]],
    start: int,
    end: int,
    beam: int | None = None,
    hooks: Edits = None,
) -> Array:
    """(sentences, labels) log P(label | source, and that the output is one of the labels)

    When the targets are a closed set, every one of them is scored, and there is no search. With a
    `beam`, the labels are those that it reaches: see `along_tree`.
    """
    ended = [(*label, end) for label in labels]
    if model.stepwise:
        starts = np.full((len(source), 1), start)
        log_p = along_tree(stepper_for(model, source, hooks=hooks), starts, ended, beam)
    elif hooks:
        raise InputError("hooks cannot act on the labels of arch=nat")
    else:
        batches = (Batch.of_pairs(source, Sequences.of([x] * len(source)), start) for x in ended)
        log_p = -np.stack([model.negative_log_likelihood(batch) for batch in batches], axis=1)
    return log_p - np.logaddexp.reduce(log_p, axis=1, keepdims=True)
