"""What a run measures on its validation data, and by which measure it chooses its weights."""

import math
from dataclasses import replace

from ..decoding.labels import LABEL_BEAM
from ..models import Model
from ..text import metrics
from ..text.codec import Codec
from ..text.rewards import NAMED, Reward
from ..text.tokenizers import OWN_KINDS
from ..training.batching import TextExamples
from ..training.measure import ENOUGH_TO_RANK, Criterion, Measure, Validated, ratio_measure
from ..workers import Workers
from .corpus import ENOUGH_TOKENS_TO_RANK, Corpus
from .evaluation import error_unit
from .scoring import example_losses
from .settings import Settings
from .writing import best_outputs, writer_for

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


def suited_metric(settings: Settings, corpus: Corpus, codec: Codec) -> str:
    """The loss often turns up while the outputs still improve, so pairs go by their outputs."""
    if not corpus.valid_pairs or codec.target.kind not in OWN_KINDS:  # too slow to decode often
        return "loss"
    words = [word for _, target in corpus.valid_pairs for word in target.split()]
    sentences = len(words) >= 4 * len(corpus.valid_pairs) and (
        codec.target.kind != "words" or codec.target.size > _CLOSED_VOCABULARY
    )
    train = settings.train
    if train.objective != "likelihood" and (sentences or train.reward != "bleu"):
        return NAMED.get(train.reward, "reward")
    return "sequence_error" if corpus.labels else "chrf" if sentences else "token_error"


class Validator:
    """Scores the model as it is now, on the same even sample of the validation data each time."""

    def __init__(
        self,
        model: Model,
        codec: Codec,
        settings: Settings,
        corpus: Corpus,
        workers: Workers,
        reward: Reward,
    ) -> None:
        self.model = model
        self.codec = codec
        self.settings = settings
        self.corpus = corpus
        self.workers = workers
        self.reward = reward
        self.criterion = _CRITERIA[settings.train.select_by]
        references = list(metrics.group_references(corpus.valid_pairs).items())
        share = settings.train.valid_tokens / (_DECODING_COST * corpus.valid.tokens)
        count = min(len(references), math.ceil(share * len(references)))
        self.references = dict(references[i * len(references) // count] for i in range(count))

    def __call__(self) -> Validated:
        config, examples = self.settings.train, self.corpus.valid
        nats, tokens = example_losses(
            self.model, examples, self.workers, config.valid_tokens, by_objective=True
        )
        nats += self.corpus.spelling * tokens / examples.tokens
        loss = ratio_measure(nats, tokens)
        measure = loss if config.select_by in ("loss", "last") else self._of_outputs()
        enough = len(measure.counts) >= ENOUGH_TO_RANK
        if isinstance(examples, TextExamples):
            enough = tokens.sum() >= ENOUGH_TOKENS_TO_RANK
        return Validated(loss.value(), measure, bool(enough) and config.select_by != "last")

    def _of_outputs(self) -> Measure:
        """The chosen measure of greedy translations."""
        name, answers = self.settings.train.select_by, list(self.references.values())
        writer = writer_for(self.model, self.codec, self.settings.text, self.corpus.labels, beam=1)
        writer = replace(writer, label_beam=LABEL_BEAM)
        outputs = [best.text for best in best_outputs(writer, list(self.references), self.workers)]
        if name != "reward":
            return metrics.measure(name, outputs, answers, tokens=error_unit(self.codec))
        rewards = [
            max(self.reward(output, answer) for answer in group)
            for output, group in zip(outputs, answers, strict=True)
        ]
        return ratio_measure(rewards, [1] * len(rewards))
