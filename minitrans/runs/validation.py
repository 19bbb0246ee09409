"""What a run measures on its validation data, and by which measure it chooses its weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from ..decoding.tree import LABEL_BEAM
from ..models import Encoder
from ..text import metrics
from ..text.rewards import NAMED, Reward
from ..text.tokenizers import OWN_KINDS
from ..training.batching import TextExamples
from ..training.losses import Supervised
from ..training.measure import (
    ENOUGH_TO_RANK,
    Criterion,
    Measure,
    Validate,
    Validated,
    ratio_measure,
)
from ..training.validator import BatchValidator
from ..workers import Workers
from .corpus import ENOUGH_TOKENS_TO_RANK, Corpus
from .evaluation import error_unit
from .scoring import Scorer, even_sample, has_own_objective
from .settings import Settings
from .trained import Trained

_DECODING_COST = 4  # to write a token and judge it takes about as long as to score this many
_CLOSED_VOCABULARY = 300  # words, such as phonemes or tags
_CRITERIA = {
    "loss": Criterion(),
    "last": Criterion(),
    "sequence_error": Criterion("sequence_error"),
    "token_error": Criterion("token_error", chance=60),
    "chrf": Criterion("chrf", sign=-1, chance=-20),
    "bleu": Criterion("bleu", sign=-1),
    "reward": Criterion("reward", sign=-1),
}


def suited_metric(settings: Settings, corpus: Corpus) -> str:
    """The loss often turns up while the outputs still improve, so pairs go by their outputs."""
    tokenizer = corpus.codec.target
    if not corpus.valid_pairs or tokenizer.kind not in OWN_KINDS:  # too slow to decode often
        return "loss"
    words = [word for _, target in corpus.valid_pairs for word in target.split()]
    sentences = len(words) >= 4 * len(corpus.valid_pairs) and (
        tokenizer.kind != "words" or tokenizer.size > _CLOSED_VOCABULARY
    )
    train = settings.train
    if train.objective != "likelihood" and (sentences or train.reward != "bleu"):
        return NAMED.get(train.reward, "reward")
    return "sequence_error" if corpus.labels else "chrf" if sentences else "token_error"


def validator(run: Trained, corpus: Corpus, workers: Workers, reward: Reward) -> Validate:
    """An encoder is validated as `fit` validates classes, in one pass."""
    if not isinstance(run.model, Encoder):
        return Validator(run, corpus, workers, reward)
    model, examples = run.model, corpus.valid
    objective = model.objective() if has_own_objective(model) else Supervised("cross_entropy")
    chosen, _ = even_sample(examples, run.settings.train.valid_tokens)
    return BatchValidator(model, objective, examples.batch(chosen), 32, workers)


@dataclass(frozen=True)
class Validator:
    """Scores the model as it is now, on the same even sample of the validation data each time."""

    run: Trained
    corpus: Corpus
    workers: Workers
    reward: Reward

    @property
    def criterion(self) -> Criterion:
        return _CRITERIA[self.run.settings.train.select_by]

    @cached_property
    def references(self) -> dict[str, list[str]]:
        groups = list(metrics.group_references(self.corpus.valid_pairs).items())
        share = self.run.settings.train.valid_tokens / (_DECODING_COST * self.corpus.valid.tokens)
        count = min(len(groups), math.ceil(share * len(groups)))
        return dict(groups[i * len(groups) // count] for i in range(count))

    def __call__(self) -> Validated:
        config, examples = self.run.settings.train, self.corpus.valid
        scorer = Scorer(self.run.model, self.run.codec, self.workers)
        nats, tokens = scorer.losses(examples, config.valid_tokens)
        nats += self.corpus.spelling * tokens / examples.tokens
        loss = ratio_measure(nats, tokens)
        measure = loss if config.select_by in ("loss", "last") else self._of_outputs()
        enough = len(measure.counts) >= ENOUGH_TO_RANK
        if isinstance(examples, TextExamples):
            enough = tokens.sum() >= ENOUGH_TOKENS_TO_RANK
        return Validated(loss.value(), measure, bool(enough) and config.select_by != "last")

    def _of_outputs(self) -> Measure:
        """The chosen measure of greedy translations."""
        name, answers = self.criterion.name, list(self.references.values())
        writer = replace(self.run.writer(beam=1), label_beam=LABEL_BEAM)
        outputs = [best.text for best in writer.best(list(self.references), self.workers)]
        if name != "reward":
            return metrics.Comparison(outputs, answers, error_unit(self.run.codec)).measure(name)
        rewards = [
            max(self.reward(output, answer) for answer in group)
            for output, group in zip(outputs, answers, strict=True)
        ]
        return ratio_measure(rewards, [1] * len(rewards))
