"""`cupy.cuda` for the strict stand-in: streams, memory pools and capture.

Outside a capture, work runs at once. Inside one it is only recorded, with its scalars and
addresses as they are then, and it fails if another stream touches the same bytes in no fixed order.
"""

import ctypes
import itertools
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

POISON = 0xFF  # bytes that read as NaN


class Race(AssertionError):
    pass


class State:
    def __init__(self):
        self.streams = [Stream()]  # the last is the current one
        self.allocator = None
        self.graph = None  # that is being captured
        self.free_bytes = 1 << 34
        self.waits = 0
        self.replays = 0


def refuse_in_capture(what):
    if state.graph is not None:
        raise RuntimeError(f"{what} is not permitted while a stream is capturing")


def wait():
    refuse_in_capture("waiting for the device")
    state.waits += 1


def submit(name, action, reads=(), writes=()):
    if state.graph is None:
        action()
    else:
        state.graph.add(name, action, reads, writes)


def used(array):
    """The NumPy array behind a device array. If a graph reads that, its death will show."""
    if state.graph is not None:
        array._owner.watched.append(array._values)
    return array._values


class Owner:
    """Lives as long as any view of an allocation. A graph does not keep it alive."""

    def __init__(self, release=None):
        self.release, self.watched = release, []

    def __del__(self):
        if self.release:
            self.release()
        else:
            for values in self.watched:
                values[...] = float("nan") if values.dtype.kind == "f" else 0  # `np` may be gone


class Memory:
    def __init__(self, size):
        if size > state.free_bytes:
            raise MemoryError("out of memory")
        self.bytes, self.size = np.empty(size, np.uint8), size
        self.ptr = self.bytes.ctypes.data


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def copy_from_host_async(self, address, size, stream):
        refuse_in_capture("an upload")
        assert size <= self.mem.size
        ctypes.memmove(self.ptr, address, size)


class MemoryPool:
    """As in CuPy, a freed block is used again at once, by the stream that it was made for."""

    def __init__(self, allocator=None):
        self.allocator, self.free = allocator, defaultdict(list)

    def malloc(self, size):
        size = max(512, 1 << (size - 1).bit_length())
        free = self.free[get_current_stream(), size]
        block = free.pop() if free else self.allocator(size).mem
        return block.bytes, Owner(lambda: free.append(block))

    def free_all_blocks(self):
        self.free.clear()


@contextmanager
def using_allocator(allocator):
    before, state.allocator = state.allocator, allocator
    try:
        yield
    finally:
        state.allocator = before


def allocate(shape, dtype):
    """(values, owner) of an array that is made during a capture"""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block, owner = state.allocator(size)
    state.graph.scratch[id(block)] = block
    block.fill(POISON)
    return block[:size].view(dtype).reshape(shape), owner


class Event:
    def __init__(self, clock):
        self.clock = clock

    def synchronize(self):
        refuse_in_capture("waiting for an event")


class Stream:
    """In a capture, its clock says how much of each stream's work must come before its next."""

    numbers = itertools.count()

    def __init__(self, non_blocking=False):
        self.ptr = next(self.numbers)

    def __enter__(self):
        state.streams.append(self)

    def __exit__(self, *_):
        state.streams.pop()

    def record(self):
        clock = state.graph and state.graph.clocks.get(self)
        return Event(None if clock is None else dict(clock))

    def wait_event(self, event):
        if state.graph:
            assert event.clock is not None, "a capture waits for an event from outside it"
            clock = state.graph.clocks.setdefault(self, {})
            for stream, count in event.clock.items():
                clock[stream] = max(clock.get(stream, 0), count)

    def synchronize(self):
        wait()

    def begin_capture(self):
        assert self is not state.streams[0], "the default stream cannot be captured"
        refuse_in_capture("another capture")
        state.graph = Graph(self)

    def end_capture(self):
        graph, state.graph = state.graph, None
        for stream, clock in graph.clocks.items():
            if graph.clocks[self].get(stream, 0) < clock.get(stream, 0):
                raise RuntimeError("a capturing stream has unjoined work")
        return graph


class Graph:
    def __init__(self, origin):
        self.clocks = {origin: {}}
        self.actions, self.scratch = [], {}
        self.touches = defaultdict(list)  # by stream: (first byte, stop, writes, name, its count)

    def add(self, name, action, reads, writes):
        stream = get_current_stream()
        assert stream in self.clocks, f"{name} goes to a stream that is outside the capture"
        clock = self.clocks[stream]
        clock[stream] = clock.get(stream, 0) + 1
        for array, writing in [*((a, False) for a in reads), *((a, True) for a in writes)]:
            first, stop = byte_bounds(array)
            for other, touches in self.touches.items():
                for low, high, wrote, earlier, count in reversed(touches):
                    if other is stream or count <= clock.get(other, 0):
                        break
                    if (writing or wrote) and first < high and low < stop:
                        raise Race(f"{earlier} and {name} touch an array in no fixed order")
            self.touches[stream].append((first, stop, writing, name, clock[stream]))
        self.actions.append(action)

    def launch(self, stream):
        refuse_in_capture("launching a graph")
        state.replays += 1
        for block in self.scratch.values():
            block.fill(POISON)
        with np.errstate(all="ignore"):
            for action in self.actions:
                action()


class Device:
    compute_capability = "90"

    def synchronize(self):
        wait()


def get_current_stream():
    return state.streams[-1]


state = State()
runtime = SimpleNamespace(memGetInfo=lambda: (state.free_bytes, 1 << 34))
