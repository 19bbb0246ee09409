"""Options that wrap a plain model or objective."""

# ruff: noqa: F401
# mypy: implicit-reexport

from .alignment import AlignmentSettings, CoverageLoss, GuidedAttention
from .copying import CopySettings
from .ensemble import EachMember, EnsembleSettings
from .inputs import HideWords, InputSettings, ScheduledSampling, TokenNoise
from .metric import MetricSettings, MetricTraining
from .power_norm import PowerNormSettings
from .stems import MadeUpStems, StemSettings
from .wiring import WiringSettings

# Each changes a model that has been built, the last of them first.
MODEL_METHODS = EnsembleSettings, CopySettings, WiringSettings, PowerNormSettings
# The settings of those that wrap an objective.
OBJECTIVE_METHODS = MetricSettings, StemSettings, InputSettings, AlignmentSettings

__all__ = [name for name in dir() if name[0].isupper() and not name.endswith("Settings")]
