"""Receptive fields: which inputs an output of a stack of convolutions can see."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..backend import Ids
from ..layers import GRU, Convolution, Layer, PostNormResidual, PreNormResidual, SelfAttention
from ..models.bytenet import MultiplicativeUnit
from ..ops import Window
from ..ops.contract import require


@dataclass(frozen=True)
class ReceptiveField:
    windows: tuple[Window, ...]
    skips: tuple[bool, ...]  # whether a position also reaches itself, round the convolution
    size: int  # from the first input that an output sees to the last
    jump: int  # inputs between neighbouring outputs

    def lengths(self, length: int) -> list[int]:
        """The input's length, and each layer's output's."""
        found = [length]
        for window in self.windows:
            found.append(int(window.output_lengths(np.array(found[-1]))))
        return found

    def output_length(self, length: int) -> int:
        return self.lengths(length)[-1]

    def levels(self, position: int, length: int) -> list[Ids]:
        """The positions that reach an output: in the input first, and in the output last."""
        lengths = self.lengths(length)
        require(0 <= position < lengths[-1], f"there is no output {position} of {lengths[-1]}")
        found = [np.array([position])]
        for window, skip, size in list(zip(self.windows, self.skips, lengths, strict=False))[::-1]:
            taps = np.union1d(window.offsets, np.zeros(int(skip), int))
            read = np.unique(found[0][:, None] * window.stride + taps)
            found.insert(0, read[(read >= 0) & (read < size)])
        return found

    def inputs(self, position: int, length: int) -> Ids:
        """Exactly the inputs that an output depends on. Dilation can leave holes in the span."""
        return self.levels(position, length)[0]


def receptive_field(stack: Layer | Iterable[Window | tuple[int, ...]]) -> ReceptiveField:
    """Of a layer's convolutions, of windows, or of unpadded (kernel, dilation, stride) tuples."""
    if isinstance(stack, Layer):
        steps = list(_windows(stack, False))
    else:
        steps = [(w if isinstance(w, Window) else _unpadded(*w), False) for w in stack]
    size = jump = 1
    for window, _ in steps:
        size += window.reach * jump
        jump *= window.stride
    return ReceptiveField(tuple(w for w, _ in steps), tuple(s for _, s in steps), size, jump)


def sees_all(stack: Layer) -> bool:
    """Whether attention or a recurrence lets it see past the field of its convolutions."""
    return any(isinstance(layer, SelfAttention | GRU) for layer in stack.layers().values())


def _unpadded(kernel: int, dilation: int = 1, stride: int = 1) -> Window:
    return Window(kernel, dilation, "none", stride)


def _windows(layer: Layer, skip: bool) -> Iterator[tuple[Window, bool]]:
    if isinstance(layer, Convolution):
        yield layer.window, skip
    elif isinstance(layer, MultiplicativeUnit):  # its four convolutions lie side by side
        yield from _windows(layer.gates[0], True)
    else:
        skip = skip or isinstance(layer, PreNormResidual | PostNormResidual)
        for _, member in layer.members():
            if isinstance(member, Layer):
                yield from _windows(member, skip)
