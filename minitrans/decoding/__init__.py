"""From a model's logits to sequences of ids."""

from ..compiler import record_model
from .decode import decode
from .search import Hypothesis, Rules, Search
from .stepper import Stepper
from .steps import Steps

__all__ = ["Hypothesis", "Rules", "Search", "Stepper", "Steps", "decode", "record_model"]
