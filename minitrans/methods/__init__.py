"""Options that wrap a plain model or objective."""

from .alignment import CoverageLoss, GuidedAttention
from .inputs import HideWords, ScheduledSampling, TokenNoise
from .metric import MetricTraining

__all__ = [
    "CoverageLoss",
    "GuidedAttention",
    "HideWords",
    "MetricTraining",
    "ScheduledSampling",
    "TokenNoise",
]
