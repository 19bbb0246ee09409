"""From settings to an objective."""

from ..methods.alignment import CoverageLoss, GuidedAttention
from ..methods.inputs import HideWords, ScheduledSampling, TokenNoise, common_words
from ..methods.metric import MetricTraining
from ..methods.rewards import Reward
from ..models.nat_loss import ParallelLoss
from ..models.objective import Objective, TeacherForcing
from ..text.batching import Examples, PairExamples
from ..text.codec import Codec
from .settings import Settings


def choose_objective(
    settings: Settings, codec: Codec, examples: Examples, reward: Reward
) -> Objective:
    """Each method that is on wraps the ones before it."""
    c = settings.train
    objective: Objective = TeacherForcing(c.label_smoothing)
    if settings.model.arch == "nat":
        objective = ParallelLoss(c.label_smoothing, c.glancing)
    if c.guided_attention:
        objective = GuidedAttention(objective, c.guided_attention, c.guided_spread)
    if c.coverage_loss:
        objective = CoverageLoss(objective, c.coverage_loss)
    if c.token_noise:
        objective = TokenNoise(objective, c.token_noise)
    if c.scheduled_sampling:
        objective = ScheduledSampling(
            objective, c.scheduled_sampling, c.sampling_schedule, c.sampling_rounds
        )
    if c.objective != "likelihood":
        objective = MetricTraining(
            objective, codec, reward, c.objective, c.samples, c.sharpness, c.reward_from
        )
    if settings.model.copy and c.hide_words and isinstance(examples, PairExamples):
        objective = HideWords(
            objective, common_words(examples.source, codec.target.size), c.hide_words
        )
    return objective
