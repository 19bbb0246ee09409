"""The default models of `gpu_check`, through the real CUDA source on the host shim."""

import pytest

from benchmarks import gpu_check
from tests.gpu.conftest import card as card


@pytest.mark.parametrize("name", ["ensemble", "copy", "labels", "classifier", "tagger", "lora"])
def test_the_stage_passes(card, name):
    assert "the same translations" in gpu_check.against_cpu(name, steps=1, count=12)
