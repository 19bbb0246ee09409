"""Decoding a batch of ids with whichever method the model and the options call for."""

from ..backend import Ids
from ..models import NAT, Model
from ..packing import Sequences
from .beam import beam_search
from .choose import stepper_for
from .parallel import decode_parallel, refuse_stepwise_options
from .sampling import sample
from .search import Hypothesis, Rules


def decode(
    model: Model,
    source: Sequences | None,
    start: Ids,
    rules: Rules,
    keys: list[int] | None = None,
    window: int | None = None,
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, best first.

    `start` is (sentences, count): start symbols, or prompts. `keys` seed each sentence's sampling.
    """
    if isinstance(model, NAT) and source is not None:
        refuse_stepwise_options(model, rules.search, rules.prefixes is not None)
        return decode_parallel(model, source, rules)
    keys = keys or list(range(len(start)))
    stepper = stepper_for(model, source, window, keys[0] if rules.search.noise else None)
    if rules.search.beam > 1:
        return beam_search(stepper, start, rules)
    return sample(stepper, start, rules, keys)
