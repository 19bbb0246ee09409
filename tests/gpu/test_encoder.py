"""Labels and tags on the stand-in that captures."""

import numpy as np
import pytest

import minitrans
from tests.support.checkpoints import write_bert
from tests.support.toys import reviews, tagged


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("make", [reviews, tagged])
def test_an_encoder_is_replayed_and_equals_the_cpus(card, make, imported, tmp_path, capsys):
    settings = {"steps": 2, "batch_tokens": 100, "precision": "float32", "quiet": True}
    settings |= {"task": "tags" if make is tagged else "labels", "trains_on": "cuda"}
    if imported:
        settings["init"] = minitrans.import_bert(write_bert(tmp_path / "a"), tmp_path / "bert")
    else:
        settings |= {"width": 8} | ({"layers": 1} if make is tagged else {})
    pairs = make(4)
    cpu, gpu = (minitrans.train(pairs, tmp_path / d, device=d, **settings) for d in ("cpu", "cuda"))
    assert "op by op" not in capsys.readouterr().err
    np.testing.assert_allclose(gpu.score(pairs), cpu.score(pairs), rtol=1e-3)
    assert gpu.translate(pairs[0][0]) == cpu.translate(pairs[0][0])
