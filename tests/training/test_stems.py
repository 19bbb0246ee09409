"""Made-up stems."""

import numpy as np

from minitrans import Batch, Sequences
from minitrans.layers import Run
from minitrans.methods.stems import MadeUpStems, stems

SOURCE = Sequences.of([[3, 4, 5, 6, 7, 8, 9, 1], [3, 1], [9, 3, 4, 5, 6, 1]])
TARGET = Sequences.of([[9, 4, 5, 6, 7, 8, 3, 3, 1], [4, 1], [3, 4, 5, 6, 1]])


def test_the_stem_is_the_longest_shared_run_without_the_end_symbol():
    in_source, in_target, packing = stems(SOURCE, TARGET)
    assert packing.split(in_source.tolist()) == [[1, 2, 3, 4, 5], [], [11, 12, 13, 14]]
    assert packing.split(in_target.tolist()) == [[1, 2, 3, 4, 5], [], [11, 12, 13, 14]]


def test_only_the_start_of_a_stem_changes_alike_on_both_sides_and_in_any_shard():
    method, batch = MadeUpStems(None, np.arange(20, 30), 1.0), Batch.of_pairs(SOURCE, TARGET)
    changed = set()
    for key in range(12):
        source, target = method.made_up(batch, Run(key=key)).pair()
        rows = np.flatnonzero(source.ids != SOURCE.ids)
        assert target.ids[target.ids != TARGET.ids].tolist() == source.ids[rows].tolist()
        last, _ = method.made_up(batch.shard(2, 3), Run(key=key)).pair()
        assert last.tolist() == source.tolist()[2:]
        changed.update(rows.tolist())
    assert changed == {1, 2, 3, 11, 12}
