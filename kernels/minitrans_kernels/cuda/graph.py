"""CUDA graphs: work is captured once, and replayed with new numbers from the host."""

import importlib
import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from .device import Array, Queue, Work, cupy

_SIDES = 4  # streams for parameters' gradients, and as many for work that goes side by side
_AHEAD = 4  # launches of one graph that the host may queue before the first has begun


@cache
def _streams() -> list[Any]:
    """Made once, as each stream has a workspace for cuBLASLt."""
    return [cupy().cuda.Stream(non_blocking=True) for _ in range(2 * _SIDES)]


class Arena:
    """The memory of graphs that never run at the same time. It takes half of what is free at most.

    A graph keeps no array alive, and a pool that is short of memory frees its idle blocks. So the
    blocks are held here, for as long as any graph may use them.
    """

    def __init__(self) -> None:
        cupy().get_default_memory_pool().free_all_blocks()
        limit = cupy().cuda.runtime.memGetInfo()[0] // 2
        self.pool = cupy().cuda.MemoryPool(partial(_hold_block, [], limit))
        self._feed = cupy().empty(0, np.int32)

    def feed(self, words: int) -> Array:
        """Room for what a graph reads from the host."""
        if words > len(self._feed):
            self._feed = cupy().empty(2 * words, np.int32)
        return self._feed


def _hold_block(held: list[Any], limit: int, size: int) -> Any:
    if size + sum(block.size for block in held) > limit:
        raise MemoryError("its graph needs over half of the card's free memory")
    held.append(cupy().cuda.Memory(size))
    return cupy().cuda.MemoryPointer(held[-1], 0)


class Graph(Queue):
    """A queue that records. Each upload becomes a field of the feed, which a replay fills anew.

    Work that adds to `grads` goes to side streams, and nothing waits for it until the end. So
    nothing else in the graph may touch `grads`, or change an array that such work reads.
    """

    def __init__(self, precision: str, arena: Arena, words: int, grads: Array = None) -> None:
        super().__init__(precision)
        self.arena = arena
        self.feed = arena.feed(words)
        self.fields: dict[tuple[int, Any], tuple[Any, slice, Any]] = {}
        self.apart = range(0)  # the addresses of `grads`
        if grads is not None:
            self.apart = range(grads.data.ptr, grads.data.ptr + grads.nbytes)
        self._stream_of: dict[int, Any] = {}
        self._held: list[Work] = []

    def upload(self, values: Any, dtype: Any) -> Array:
        is_number = isinstance(values, int | float)
        shape = () if is_number else getattr(values, "shape", None) or np.shape(values)
        shape = tuple(map(int, shape))
        key = id(values), dtype
        if key not in self.fields:
            span = slice(self.words, self.words + math.prod(shape))
            if span.stop > len(self.feed):
                raise ValueError("it reads too much from the host")
            self.fields[key] = values, span, (dtype, shape)
            self.words = -(-span.stop // 4) * 4  # fields start on 16 bytes
        return self.feed[self.fields[key][1]].view(dtype).reshape(shape)

    def aside(self, work: Work, *targets: Array) -> None:
        """Work on one array keeps its order."""
        places = [target.data.ptr for target in targets]
        if not all(place in self.apart for place in places):
            work()
            return
        stream = _streams()[_SIDES + len(self._held) % _SIDES]
        earlier = {self._stream_of.get(place, stream) for place in places} - {stream}
        for other in (cupy().cuda.get_current_stream(), *earlier):
            stream.wait_event(other.record())
        self._stream_of |= dict.fromkeys(places, stream)
        self._held.append(work)  # and so what it reads, whose memory must not be used again yet
        with stream:
            work()

    def together(self, works: Sequence[Work]) -> list[Any]:
        main, *others = streams = _streams()[: min(len(works), _SIDES)]
        start = main.record()
        for stream in others:
            stream.wait_event(start)
        results = []
        for i, work in enumerate(works):
            with streams[i % _SIDES]:
                results.append(work())
        for stream in others:
            main.wait_event(stream.record())
        return results

    def capture(self, work: Work) -> None:
        """Record what `work` launches. Nothing runs. What it allocates is scratch for all graphs,
        so it must leave its results in arrays that were made before."""
        cuda, main = cupy().cuda, _streams()[0]

        def end() -> Any:
            try:
                for stream in set(self._stream_of.values()):
                    main.wait_event(stream.record())
            finally:
                graph = main.end_capture()
            return graph

        cuda.Device().synchronize()
        with main, cuda.using_allocator(self.arena.pool.malloc), self.in_use():
            main.begin_capture()
            try:
                work()
            except BaseException:
                with suppress(RuntimeError):  # the first error is the one that names the cause
                    end()
                raise
            self._graph = end()
        self._held.clear()
        self._ring = deque(self._staging() for _ in range(_AHEAD))

    def _staging(self) -> tuple[Any, list[Any], Any]:
        """A pinned copy of the feed, its fields, and the event of the copy that last read it."""
        host = importlib.import_module("cupyx").zeros_pinned(max(self.words, 1), np.int32)
        fields = self.fields.values()
        return (
            host,
            [host[span].view(kind).reshape(shape) for _, span, (kind, shape) in fields],
            None,
        )

    def replay(self, now: Callable[[Any], Any]) -> None:
        """Queue the graph, with `now(values)` in the place of each upload's values."""
        host, views, copied = self._ring[0]
        if copied is not None:
            copied.synchronize()
        for view, (values, _, _) in zip(views, self.fields.values(), strict=True):
            view[...] = now(values)
        stream = cupy().cuda.get_current_stream()
        self.feed.data.copy_from_host_async(host.ctypes.data, host.nbytes, stream)
        self._ring[0] = host, views, stream.record()
        self._ring.rotate()
        self._graph.launch(stream)
