"""What the architectures share: an encoder from ids to states, a decoder from ids to logits."""

from collections.abc import Callable

import numpy as np

from .. import ops
from ..backend import Array, to_host
from ..errors import InputError
from ..layers import Backward, Layer, Memory, Run
from ..packing import Batch, Sequences
from .config import ModelConfig, Vocabulary


class Model(Layer):
    """`logits, backward = model(batch, run)`, and `backward(dlogits)` fills `run.grads`."""

    encoder: Layer | None = None  # a language model has none
    decoder: Layer

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        self.config, self.vocabulary = config, vocabulary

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
        source = self.unfold(source)
        states, backward = self.encoder(source.ids, run.over(source.packing))
        memory = Memory(states, source.packing, source.ids)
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

    def surprise(self, batch: Batch) -> Array:
        """(sequences,) -log P(target | source) in nats, on the host."""
        losses = to_host(ops.cross_entropy(self(batch, Run())[0], batch.targets))
        return np.bincount(batch.inputs.packing.owners, losses, len(batch))
