"""From a model's logits to sequences of ids."""

from .decode import decode
from .search import Hypothesis, Rules, Search
from .stepper import Stepper

__all__ = ["Hypothesis", "Rules", "Search", "Stepper", "decode"]
