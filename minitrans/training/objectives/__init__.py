"""What training minimises.

`loss, backward = objective(model, batch, run, progress)` gives the loss summed over the batch's
target tokens, and `backward(dloss)` fills `run.grads`. Being a sum, it can be taken in shards.
"""

from .alignment import CoverageLoss, GuidedAttention
from .choose import choose_objective
from .inputs import HideWords, ScheduledSampling, TokenNoise
from .metric import MetricTraining
from .parallel import ParallelLoss
from .teacher import Objective, TeacherForcing

__all__ = [
    "CoverageLoss",
    "GuidedAttention",
    "HideWords",
    "MetricTraining",
    "Objective",
    "ParallelLoss",
    "ScheduledSampling",
    "TeacherForcing",
    "TokenNoise",
    "choose_objective",
]
