"""One pool of ONNX nodes, out of which the encoder's and the decoder's files are cut."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8
WEIGHTS = "weights.bin"
_INLINE_BYTES = 1024  # a larger constant goes in the file of weights
_ALIGNMENT = 64

Dims = Sequence[int | str]  # a word is a size that is free


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """`y = graph.Add(x, 1.0)` adds a node. A tensor is its name; anything else is a constant.

    Python's floats are float32, and its whole numbers int64.
    """

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, Any] = {}
        self._names: dict[Any, str] = {}
        self._declared: dict[str, onnx.ValueInfoProto] = {}
        self._offsets: dict[str, int] = {}

    def __getattr__(self, op: str) -> Callable[..., str]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self._node, op)

    def _node(self, op: str, *inputs: Any, name: str = "", unused: int = 0, **settings: Any) -> str:
        """The node's last output, after those that go `unused`."""
        name = name or f"{op}.{len(self._nodes)}"
        outputs = [*(f"{name}.{i}" for i in range(unused)), name]
        self._nodes.append(helper.make_node(op, [*map(self.tensor, inputs)], outputs, **settings))
        return name

    def tensor(self, x: Any) -> str:
        """An array that is used twice, as a tied table is, is stored once."""
        if isinstance(x, str):
            return x
        array = np.asarray(x, np.float32 if type(x) is float else None)
        small = array.nbytes <= _INLINE_BYTES
        content = array.tobytes() if small else (array.ctypes.data, array.strides)
        key = array.dtype, array.shape, content
        name = self._names.setdefault(key, f"constant.{len(self._names)}")
        self._constants.setdefault(name, array)
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.Cast(x, to=element_type(dtype))

    def size(self, x: str, axis: int) -> str:
        """The length of an axis, as a number."""
        return self.Gather(self.Shape(x), axis)

    def vector(self, *numbers: int | str) -> str:
        return self.Concat(*(self.Unsqueeze(n, [0]) for n in numbers), axis=0)

    def part(self, x: str, first: int, stop: int | None, axis: int = -1) -> str:
        """x[first:stop] along an axis"""
        return self.Slice(x, [first], [2**62 if stop is None else stop], [axis])

    def declare(self, name: str, dtype: Any, dims: Dims, tensor: str = "") -> str:
        """An input or, with the tensor that it is, an output."""
        self._declared[name] = helper.make_tensor_value_info(name, element_type(dtype), list(dims))
        return self.Identity(tensor, name=name) if tensor else name

    def cut(self, outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], list[str]]:
        """The nodes behind some outputs, back to other declared tensors, and all that they read."""
        nodes, outputs = [], set(outputs)
        read: dict[str, None] = {}
        for node in reversed(self._nodes):
            name = node.output[-1]
            if name in outputs or (name in read and name not in self._declared):
                nodes.append(node)
                read |= dict.fromkeys(node.input)
        return nodes[::-1], list(read)

    def model(self, title: str, outputs: Sequence[str], weights: BinaryIO) -> onnx.ModelProto:
        """The large constants that are not yet in `weights` are written to it."""
        nodes, read = self.cut(outputs)
        graph = helper.make_graph(
            nodes,
            title,
            [info for name, info in self._declared.items() if name in read and name not in outputs],
            [self._declared[name] for name in outputs],
            [self._stored(name, weights) for name in read[::-1] if name in self._constants],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="minitrans"
        )

    def _stored(self, name: str, weights: BinaryIO) -> onnx.TensorProto:
        array = self._constants[name]
        if array.nbytes <= _INLINE_BYTES:
            return numpy_helper.from_array(array, name)
        if name not in self._offsets:
            weights.write(bytes(-weights.tell() % _ALIGNMENT))
            self._offsets[name] = weights.tell()
            weights.write(np.ascontiguousarray(array).data)
        stored = onnx.TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype))
        stored.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": WEIGHTS, "offset": self._offsets[name], "length": array.nbytes}
        for key, value in place.items():
            stored.external_data.add(key=key, value=str(value))
        return stored
