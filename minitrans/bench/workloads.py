"""The benchmark's models and batches. Peers are built from the same descriptions."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from ..decoding import Rules, Search, decode
from ..layers import Attention, Convolution, Linear
from ..models import Model, ModelConfig, Vocabulary, build_model
from ..packing import Batch, Packing, Sequences
from ..training.config import TrainConfig
from ..training.trainer import Trainer
from ..workers import Workers, even_cuts

BATCHES = 8  # that take turns on a GPU


@dataclass(frozen=True)
class Training:
    """One step: forward, backward, clipping and AdamW."""

    config: ModelConfig
    symbols: int
    sequences: int
    lengths: tuple[int, int]  # the shortest and the longest
    pairs: bool = False

    @property
    def smoothing(self) -> float:
        return 0.1 if self.pairs else 0.0

    def model(self, device: str = "cpu") -> Model:
        vocabulary = Vocabulary(self.symbols, self.symbols if self.pairs else None, self.pairs)
        return build_model(self.config, vocabulary).initialize(device=device)

    def batch(self, seed: int = 0) -> Batch:
        rng = np.random.default_rng(seed)

        def side() -> Sequences:
            packing = Packing(rng.integers(self.lengths[0], self.lengths[1] + 1, self.sequences))
            return Sequences(rng.integers(3, self.symbols, packing.tokens), packing)

        target = side()
        return Batch(side() if self.pairs else None, target.shifted(0), target.ids)

    def trainer(self, workers: Workers, device: str = "cpu", **settings: Any) -> Trainer:
        model = self.model(device)
        return Trainer(model, TrainConfig(**settings), workers, model.objective(self.smoothing))

    def prepare(self, workers: Workers, **settings: Any) -> Callable[[], float]:
        """One step on the CPU."""
        trainer, batch = self.trainer(workers, **settings), self.batch()
        trainer.shards.warm_up(batch)
        return lambda: float(trainer.step(batch, 1e-3)[0])

    def queue(self, trainer: Trainer) -> Callable[[], object]:
        """One step on a GPU, not waited for. Each has another batch, whose graph is ready."""
        batches = [self.batch(seed) for seed in range(BATCHES)]
        for batch in batches:
            trainer.step(batch, 1e-3)
        turns = cycle(batches)
        return lambda: trainer.step(next(turns).shard(0, self.sequences), 1e-3)  # new packings

    def flops(self) -> int:
        """Of the matrix products in a step: 2 a multiply-add, and backward is twice forward."""
        batch, model = self.batch(), self.model()
        target = batch.inputs.packing.lengths
        source = target if batch.source is None else model.unfold(batch.source).packing.lengths
        layers = model.layers()
        total = int(target.sum()) * layers["decoder.head"].parameters()["table"].size
        for path, layer in layers.items():
            rows = source if path.startswith("encoder") else target
            if isinstance(layer, Linear | Convolution):
                reads_source = "cross" in path and path.endswith(("key", "value"))
                total += int((source if reads_source else rows).sum()) * layer.weight.size
            elif isinstance(layer, Attention):
                keys = source if "cross" in path else (rows + 1) / 2 if layer.causal else rows
                total += int((rows * keys).sum()) * 2 * layer.heads * layer.head_width
        return 6 * total


@dataclass(frozen=True)
class Decoding:
    """A training workload's model, with `length` tokens in and exactly as many out."""

    sentences: int
    beam: int
    length: int = 16
    temperature: float = 0.0
    top_p: float = 1.0
    model: str = "mt"

    @property
    def tokens(self) -> int:
        return self.sentences * self.length

    def source(self) -> Sequences:
        rng = np.random.default_rng(0)
        return Sequences.of(
            rng.integers(3, TRAINING[self.model].symbols, (self.sentences, self.length))
        )

    def prepare(self, workers: Workers, device: str = "cpu") -> Callable[[], object]:
        model, source = TRAINING[self.model].model(device), self.source()
        search = Search(
            beam=self.beam, min_length=self.length, temperature=self.temperature, top_p=self.top_p
        )

        def part(cut: tuple[int, int]) -> object:
            count = cut[1] - cut[0]
            rules = Rules(search, 1, np.array([0, 2]), np.full(count, self.length))
            return decode(model, source.shard(*cut), np.zeros((count, 1), np.int64), rules)

        return lambda: workers.map(part, even_cuts(source.packing.lengths, workers.threads))


TRAINING = {
    "lm": Training(ModelConfig(), 65, 12, (64, 64)),
    "lm-long": Training(ModelConfig(), 65, 4, (512, 512)),
    "mt": Training(ModelConfig(ff_width=256, dropout=0.2), 8000, 128, (13, 17), pairs=True),
    "g2p": Training(ModelConfig(layers=3, dropout=0.1), 72, 256, (7, 9), pairs=True),
    "bytenet": Training(ModelConfig(arch="bytenet", width=64, layers=10), 65, 8, (256, 256)),
}
DECODING = {
    "greedy-1": Decoding(1, 1),
    "beam-1": Decoding(1, 5),
    "greedy-64": Decoding(64, 1),
    "beam-64": Decoding(64, 5),
}
