"""Made-up stems (Silfverberg et al. 2017, "Data Augmentation for Morphological Reinflection").

From "walk -> walked" comes "zolk -> zolked": the stem is to be copied, and not learnt by heart.
"""

from dataclasses import dataclass

import numpy as np

from ..backend import Ids
from ..config import Config, Share
from ..layers import Run
from ..models.base import Model
from ..models.objective import Loss, Objective
from ..packing import Batch, Packing, Sequences
from ..special import FIRST

_PAIR, _CHANGE, _LETTER = range(1100, 1103)  # sites of the random numbers
_SAMPLE = 2000  # pairs whose stems supply the letters


class StemSettings(Config):
    stems: Share = 0.0  # of the pairs, whose copied stem is made up


def stems(source: Sequences, target: Sequences) -> tuple[Ids, Ids, Packing]:
    """The longest run of tokens that each pair shares: its rows on each side, and their packing."""
    letters = np.where(source.packing.grid >= 0, source.ids[source.packing.grid], -1)  # (pairs, S)
    pairs = np.arange(len(source))
    runs = np.zeros((len(source), letters.shape[1] + 1), np.int64)  # those that end before j
    length, source_stop, target_stop = np.zeros((3, len(source)), np.int64)
    for rows in target.packing.grid.T:
        same = (letters == target.ids[rows, None]) & (rows >= 0)[:, None] & (letters >= FIRST)
        runs[:, 1:] = (runs[:, :-1] + 1) * same
        stop = runs.argmax(axis=1)
        longer = runs[pairs, stop] > length
        length[longer] = runs[pairs, stop][longer]
        source_stop[longer] = (source.packing.starts + stop)[longer]
        target_stop[longer] = rows[longer] + 1
    packing = Packing(length)
    back = length[packing.owners] - packing.places
    return source_stop[packing.owners] - back, target_stop[packing.owners] - back, packing


@dataclass(frozen=True)
class MadeUpStems:
    """In a `share` of the pairs, half the tokens of the stem change, alike on both sides.

    Its last `kept` tokens stay, because an ending often depends on them.
    """

    inner: Objective
    letters: Ids  # to draw from
    share: float
    kept: int = 2

    @classmethod
    def fitted(
        cls, inner: Objective, source: Sequences, target: Sequences, share: float
    ) -> "MadeUpStems":
        """Letters come as often as they do in these pairs' stems."""
        sample = np.arange(0, len(source), 1 + len(source) // _SAMPLE)
        source = source.take(sample)
        letters = source.ids[stems(source, target.take(sample))[0]]
        return cls(inner, letters if len(letters) else source.ids, share)

    def __call__(self, model: Model, batch: Batch, run: Run, progress: float = 0.0) -> Loss:
        return self.inner(model, self.made_up(batch, run), run, progress)

    def made_up(self, batch: Batch, run: Run) -> Batch:
        source, target = batch.pair()
        packing = source.packing
        pairs = source.ids.tobytes(), target.ids.tobytes(), target.packing  # an ensemble asks again
        in_source, in_target, stem = packing.remember(pairs, lambda: stems(source, target))
        chosen = run.uniform(_PAIR, len(packing.before), len(packing)) < self.share
        coin = run.uniform(_CHANGE, packing.first_row, packing.tokens)[in_source]
        pick = run.uniform(_LETTER, packing.first_row, packing.tokens)[in_source]
        early = stem.places < stem.lengths[stem.owners] - self.kept
        changes = chosen[stem.owners] & early & (coin < 0.5)
        new = self.letters[(pick[changes] * len(self.letters)).astype(np.int64)]

        def changed(side: Sequences, rows: Ids) -> Sequences:
            ids = side.ids.copy()
            ids[rows[changes]] = new
            return Sequences(ids, side.packing)

        return Batch.of_pairs(changed(source, in_source), changed(target, in_target))
