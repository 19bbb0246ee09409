"""From settings to an objective."""

from functools import partial

import numpy as np

from ..backend import Ids
from ..decoding import Rules, Search, decode
from ..methods.alignment import CoverageLoss, GuidedAttention
from ..methods.ensemble import EachMember
from ..methods.inputs import HideWords, ScheduledSampling, TokenNoise, common_words
from ..methods.metric import MetricTraining
from ..methods.stems import MadeUpStems
from ..models import Model
from ..models.objective import Objective
from ..packing import Sequences
from ..text.codec import Codec
from ..text.rewards import Reward
from ..text.tokenizers import Tokenizer
from ..training.batching import SequenceExamples
from .corpus import Corpus
from .settings import Settings


def choose_objective(model: Model, settings: Settings, corpus: Corpus, reward: Reward) -> Objective:
    """Each method that is on wraps the ones before it."""
    c, codec, examples = settings.train, corpus.codec, corpus.train
    objective = model.objective(c.label_smoothing)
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
            objective,
            codec.target.end,
            partial(reward_of_ids, reward, codec),
            partial(write, codec.target),
            c.objective,
            c.samples,
            c.sharpness,
            c.reward_from,
        )
    if isinstance(examples, SequenceExamples) and examples.source is not None:
        if c.stems:
            objective = MadeUpStems.fitted(objective, examples.source, examples.target, c.stems)
        if settings.model.copy and c.hide_words:
            common = common_words(examples.source, codec.target.size)
            objective = HideWords(objective, common, c.hide_words)
    if settings.model.ensemble > 1:
        objective = EachMember(objective, settings.model.ensemble)
    return objective


def reward_of_ids(reward: Reward, codec: Codec, ids: list[int], reference: list[int]) -> float:
    return reward(codec.text(ids), codec.text(reference))


def write(
    tokenizer: Tokenizer,
    model: Model,
    source: Sequences,
    caps: Ids,
    keys: list[int],
    temperature: float,
) -> list[list[int]]:
    """A translation of each source, for metric training to reward."""
    search = Search(temperature=temperature)
    rules = Rules(search, tokenizer.end, np.array(tokenizer.unwritable), caps)
    start = np.full((len(source), 1), tokenizer.start)
    return [best[0].ids for best in decode(model, source, start, rules, keys)]
