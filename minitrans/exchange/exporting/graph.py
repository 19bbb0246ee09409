"""One pool of ONNX nodes, out of which the encoder's and the decoder's files are cut."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

OPSET, IR_VERSION = 18, 8
WEIGHTS = "weights.bin"
_INLINE_BYTES = 1024  # a larger constant goes in the file of weights

Dims = Sequence[int | str]  # a word is a size that is free


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """`y = graph.Add(x, 1.0)` adds a node. A tensor is its name; anything else is a constant.

    Python's floats are float32, and its whole numbers int64.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[Any, tuple[Any, onnx.TensorProto]] = {}  # each array stays alive
        self._declared: dict[str, onnx.ValueInfoProto] = {}
        (folder / WEIGHTS).touch()  # ONNX would create it private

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
        if key not in self._constants:
            stored = numpy_helper.from_array(array, f"constant.{len(self._constants)}")
            if not small:
                external_data_helper.set_external_data(stored, WEIGHTS)
                external_data_helper.save_external_data(stored, str(self.folder))
                stored.ClearField("raw_data")
                stored = copy.deepcopy(stored)  # protobuf frees memory only with the message
            self._constants[key] = array, stored
        return self._constants[key][1].name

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

    def cut(self, outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], set[str]]:
        """The nodes behind some outputs, back to other declared tensors, and all that they read."""
        nodes, outputs = [], set(outputs)
        read: set[str] = set()
        for node in reversed(self._nodes):
            name = node.output[-1]
            if name in outputs or (name in read and name not in self._declared):
                nodes.append(node)
                read.update(node.input)
        return nodes[::-1], read

    def save(self, title: str, outputs: Sequence[str]) -> None:
        """Write the graph of these outputs to the folder."""
        nodes, read = self.cut(outputs)
        graph = helper.make_graph(
            nodes,
            title,
            [info for name, info in self._declared.items() if name in read and name not in outputs],
            [self._declared[name] for name in outputs],
            [stored for _, stored in self._constants.values() if stored.name in read],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="minitrans"
        )
        (self.folder / f"{title}.onnx").write_bytes(model.SerializeToString())
