"""What the architectures share: an encoder from ids to states, a decoder from ids to logits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ..backend import Array, Ids
from ..errors import InputError
from ..layers import Backward, Embedding, Layer, Memory, Run, Unembedding
from ..limits import MAX_LINE_TOKENS
from ..packing import Batch, Packing, Sequences
from .config import ModelSettings, Vocabulary, WordSettings
from .objective import Objective, TeacherForcing, token_losses


class _Finished(type):
    """When a model has built its layers, its settings may wrap them in optional methods."""

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        model = super().__call__(*arguments, **named)
        if not hasattr(model, "config"):
            raise InputError(f"{cls.__name__} must call super().__init__(config, vocabulary)")
        model.config.finish(model)
        return model


class Model(Layer, metaclass=_Finished):
    """`logits, backward = model(batch, run)`, and `backward(dlogits)` fills `run.grads`.

    A subclass sets `decoder` and, if the vocabulary has a source, `encoder`.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    SIZES: ClassVar[list[tuple[int, int]]] = [  # (width, layers) for `train` to choose from
        (64, 1), (64, 2), (96, 2), (128, 2), (128, 3), (128, 4), (192, 4), (256, 4), (384, 6),
    ]  # fmt: skip
    stepwise = True  # it writes a token at a time
    longest = MAX_LINE_TOKENS  # the most tokens of a line, unless its positions allow fewer
    windowed = True  # as a language model, it is good for no more tokens than it was trained on

    encoder: Layer | None = None  # a language model has none
    decoder: Layer

    def __init__(self, config: Any, vocabulary: Vocabulary) -> None:
        self.config = config
        self.vocabulary = vocabulary

    def unfold(self, source: Sequences) -> Sequences:
        """The sequences that the encoder reads."""
        return source

    def encode(
        self, source: Sequences | None, run: Run
    ) -> tuple[Memory | None, Callable[[], None]]:
        """The backward pass takes no argument: it uses what the decoder added to the memory."""
        if self.encoder is None and source is None:
            return None, lambda: None
        if self.encoder is None or source is None:
            raise InputError("a translation model needs a source, and a language model takes none")
        source = source if source.unfolded else self.unfold(source)
        idle = not self.encoder.learns and run.trace is None and not run.hooks
        run = replace(run, grads=None) if idle else run
        states, backward = self.encoder(source.ids, run.over(source.packing))  # (tokens, width)
        memory = Memory(states, source.packing, source.ids)
        if idle:
            return memory, lambda: None
        return memory, lambda: backward(memory.take_grad())

    def decode(self, inputs: Sequences, memory: Memory | None, run: Run) -> tuple[Array, Backward]:
        return self.decoder(inputs.ids, run.over(inputs.packing, memory))

    def forward(self, batch: Batch, run: Run) -> tuple[Array, Backward]:
        memory, encoder_backward = self.encode(batch.source, run)
        logits, decoder_backward = self.decode(batch.inputs, memory, run)  # (tokens, vocabulary)

        def backward(dlogits: Array) -> None:
            decoder_backward(dlogits)
            encoder_backward()

        return logits, backward

    def slots(self, source: Packing, target: Sequences) -> Packing:
        """Where the decoder's outputs lie when a known target is scored."""
        return target.packing

    def objective(self, smoothing: float = 0.0) -> Objective:
        """What training minimises."""
        return TeacherForcing(smoothing)

    def negative_log_likelihood(self, batch: Batch) -> Array:
        """(sequences,) -log P(target | source) in nats, on the host."""
        losses = token_losses(self, batch)
        losses = losses if batch.weights is None else losses * batch.weights
        return np.bincount(batch.inputs.packing.owners, losses, len(batch))

    # What `train` asks before there is a model

    @classmethod
    def sizes(cls, config: Any) -> list[dict[str, int]]:
        """Settings to choose from, smallest first."""
        return [{"width": width, "layers": layers} for width, layers in cls.SIZES]

    @classmethod
    def fit(cls, config: Any, source: Sequences, target: Sequences) -> dict[str, Any]:
        """The settings that follow from the lengths of the training pairs."""
        return {}

    @classmethod
    def holds(cls, config: Any, source: Sequences, target: Sequences) -> Ids:
        """(pairs,) whether the model could write each target."""
        return np.ones(len(source), bool)


def embeddings(c: WordSettings, vocabulary: Vocabulary) -> tuple[Embedding | None, Embedding]:
    """The source's, if there is one, and the target's."""
    scale = c.width**0.5 if c.scale_embeddings else 1.0
    target = Embedding(vocabulary.target, c.width, scale, std=c.width**-0.5)
    if vocabulary.source is None:
        return None, target
    tied_to = target if vocabulary.shared else None
    return Embedding(vocabulary.source, c.width, scale, tied_to, std=c.width**-0.5), target


def head(c: WordSettings, embed: Embedding) -> Unembedding:
    return Unembedding(embed.table.shape[0], c.width, embed if c.tie_embeddings else None)
