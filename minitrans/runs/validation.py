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
from .baseline import Baseline, Trivial, are_sentences
from .corpus import Corpus
from .evaluation import compare
from .labels import Pairs
from .scoring import Scorer, even_sample, has_own_objective
from .settings import Settings
from .trained import Trained

_DECODING_COST = 4  # to write a token and judge it takes about as long as to score this many
_ENOUGH_TOKENS = 300  # of held-out running text, with which two models can be told apart
_CRITERIA = {
    "loss": Criterion(matters=0.02),
    "last": Criterion(matters=0.02),
    "sequence_error": Criterion("sequence_error", matters=1),
    "token_error": Criterion("token_error", chance=60, matters=0.3),  # about a point of the above
    "chrf": Criterion("chrf", sign=-1, chance=-20, matters=0.5),
    "bleu": Criterion("bleu", sign=-1, matters=0.5),
    "reward": Criterion("reward", sign=-1),
}


def suited_metric(settings: Settings, corpus: Corpus) -> str:
    """The loss often turns up while the outputs still improve, so pairs go by their outputs."""
    tokenizer = corpus.codec.target
    if not corpus.valid_pairs or tokenizer.kind not in OWN_KINDS:  # too slow to decode often
        return "loss"
    sentences = are_sentences([target for _, target in corpus.valid_pairs], corpus.codec)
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


def sampled_references(pairs: Pairs, share: float) -> dict[str, list[str]]:
    """That share of the distinct sources, evenly spread, each with all of its targets."""
    groups = list(metrics.group_references(pairs).items())
    count = min(len(groups), math.ceil(share * len(groups)))
    return dict(groups[i * len(groups) // count] for i in range(count))


def _decoded_share(run: Trained, corpus: Corpus) -> float:
    """How much of the validation data a validation has time to decode."""
    return run.settings.train.valid_tokens / (_DECODING_COST * corpus.valid.tokens)


def greedy_outputs(run: Trained, sources: list[str], workers: Workers) -> list[str]:
    writer = replace(run.writer(beam=1), label_beam=LABEL_BEAM)
    return [best.text for best in writer.best(sources, workers)]


def validation_baseline(
    run: Trained, corpus: Corpus, trivial: Trivial, workers: Workers
) -> Baseline | None:
    """By outputs, unless they are too slow to make. A user's own loss has no baseline."""
    if corpus.valid_pairs and run.settings.train.select_by not in ("loss", "last"):
        share = 1 if run.labels else _decoded_share(run, corpus)
        references = sampled_references(corpus.valid_pairs, share)
        outputs = greedy_outputs(run, list(references), workers)
        return trivial.beside_outputs(run.codec, *compare(run.codec, references, outputs))
    kept = [record for record in run.folder.metrics() if record.get("kept")]
    if has_own_objective(run.model) or not kept:
        return None
    loss = kept[-1].get("averaged_loss") or kept[-1]["valid_loss"]
    return trivial.beside_loss(corpus.valid, loss, corpus.spelling)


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
        return sampled_references(self.corpus.valid_pairs, _decoded_share(self.run, self.corpus))

    def __call__(self) -> Validated:
        config, examples = self.run.settings.train, self.corpus.valid
        scorer = Scorer(self.run.model, self.run.codec, self.workers)
        nats, tokens = scorer.losses(examples, config.valid_tokens)
        nats += self.corpus.spelling * tokens / examples.tokens
        loss = ratio_measure(nats, tokens)
        measure = loss if config.select_by in ("loss", "last") else self._of_outputs()
        enough = len(measure.counts) >= ENOUGH_TO_RANK
        if isinstance(examples, TextExamples):
            enough = tokens.sum() >= _ENOUGH_TOKENS
        return Validated(loss.value(), measure, bool(enough) and config.select_by != "last")

    def _of_outputs(self) -> Measure:
        """The chosen measure of greedy translations."""
        outputs = greedy_outputs(self.run, list(self.references), self.workers)
        if self.criterion.name != "reward":
            _, compared = compare(self.run.codec, self.references, outputs)
            measure: Measure = getattr(compared, self.criterion.name)
            return measure
        rewards = [
            max(self.reward(output, answer) for answer in group)
            for output, group in zip(outputs, self.references.values(), strict=True)
        ]
        return ratio_measure(rewards, [1] * len(rewards))
