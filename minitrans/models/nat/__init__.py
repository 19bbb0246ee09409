"""The non-autoregressive model, its slots and its objective."""

from .loss import ParallelLoss
from .model import NAT
from .slots import PLACEHOLDER, blank_slots

__all__ = ["NAT", "PLACEHOLDER", "ParallelLoss", "blank_slots"]
