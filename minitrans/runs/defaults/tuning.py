"""Whether the run that a new one starts from has anything to lose."""

import math
from dataclasses import replace

import numpy as np

from ...packing import Sequences
from ...special import UNKNOWN
from ...text.tokenizers import OWN_KINDS
from ...training.batching import Examples
from ..trained import Trained, load
from .sizes import LARGE


def needs_care(start: Trained, examples: Examples) -> bool:
    """True for an imported or large model, or one that is well ahead of chance on the new data.

    Any other has most of the task still to learn, which a gentle rate would not let it do.
    """
    model = start.model
    if start.codec.target.kind not in OWN_KINDS or model.parameter_count() > LARGE:
        return True
    if not hasattr(model, "weights"):
        model = load(start.folder.path, model=start.settings.model.own).model

    def known(side: Sequences, size: int) -> Sequences:
        return Sequences(np.where(side.ids < size, side.ids, UNKNOWN), side.packing)

    batch = examples.batch(examples.plan(2048, np.random.default_rng(0))[0])
    size = model.vocabulary.target
    batch = replace(
        batch,
        source=batch.source and known(batch.source, model.vocabulary.source or 0),
        inputs=known(batch.inputs, size),
        targets=np.where(batch.targets < size, batch.targets, UNKNOWN),
    )
    return bool(model.negative_log_likelihood(batch).sum() / batch.scored < 0.6 * math.log(size))
