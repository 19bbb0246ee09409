"""Options that wrap a plain model or objective."""

from .alignment import CoverageLoss, GuidedAttention
from .copying import CopySettings
from .ensemble import EachMember, EnsembleSettings
from .inputs import HideWords, ScheduledSampling, TokenNoise
from .metric import MetricTraining
from .power_norm import PowerNormSettings
from .stems import MadeUpStems
from .wiring import WiringSettings

# Each changes a model that has been built, the last of them first.
MODEL_METHODS = EnsembleSettings, CopySettings, WiringSettings, PowerNormSettings

__all__ = [
    "MODEL_METHODS",
    "CoverageLoss",
    "EachMember",
    "GuidedAttention",
    "HideWords",
    "MadeUpStems",
    "MetricTraining",
    "ScheduledSampling",
    "TokenNoise",
]
