"""CuPy's RawModule for the strict stand-in: it builds the real CUDA source with g++."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from . import strict_streams as streams

GUARD = 64  # numbers on each side of an array, which a kernel must leave alone
FLAGS = ["-O1", "-U_FORTIFY_SOURCE", "-fno-gnu-unique", "-fno-strict-aliasing", "-shared", "-fPIC"]
DTYPES = {"float": np.float32, "int": np.int32, "unsigned": np.uint32}


class Parameter:
    def __init__(self, declared):
        self.declared = declared
        const, kind, pair, star = re.match(r"\s*(const )?([a-z]+)(2?)(\*?)", declared).groups()
        self.type = f"{const or ''}{kind}{pair}{star}"
        self.dtype, self.pointer, self.written = DTYPES[kind], bool(star), not const
        self.alignment = 8 if pair else 4

    def take(self, argument):
        """A scalar, None, or the NumPy array behind a device array."""
        if not self.pointer:
            assert type(argument) is self.dtype, self.declared
        elif argument is not None:
            argument = streams.used(argument)
            assert (argument.dtype, argument.flags.c_contiguous) == (self.dtype, True), (
                self.declared
            )
            assert argument.ctypes.data % self.alignment == 0, self.declared
        return argument


class RawModule:
    def __init__(self, code, options):
        found = re.findall(
            r"^KERNEL\s+(?:__launch_bounds__.*?\s+)?(\w+)\((.*?)\)", code, re.M | re.S
        )
        self.kernels = {name: [*map(Parameter, declared.split(","))] for name, declared in found}
        self.needs_tensor_cores = "mma.sync" in code
        code = re.sub(
            r'asm\("mma.*?\)\);', "host_mma(c, a0, a1, a2, a3, b0, b1);", code, flags=re.S
        )
        program = [Path(__file__).with_suffix(".h").read_text(), code]
        for name, parameters in self.kernels.items():
            arguments = ", ".join(f"*({p.type}*)a[{i}]" for i, p in enumerate(parameters))
            program.append(f'extern "C" void run_{name}(void** a) {{ {name}({arguments}); }}')
        with tempfile.TemporaryDirectory() as folder:
            command = ["g++", *FLAGS, *options, "-x", "c++", "-", "-o", f"{folder}/k.so"]
            subprocess.run(command, input="\n".join(program).encode(), check=True)
            self.library = ctypes.CDLL(f"{folder}/k.so")

    def get_function(self, name):
        def launch(grid, block, arguments):
            assert not self.needs_tensor_cores or int(streams.Device.compute_capability) >= 80
            assert min(grid) > 0 and max(grid[1:], default=1) < 65_536, grid  # noqa: PT018
            taken = [(p, p.take(a)) for p, a in zip(self.kernels[name], arguments, strict=True)]
            arrays = [(p, a) for p, a in taken if p.pointer and a is not None]
            streams.submit(
                name,
                lambda: self.run(name, grid, block[0], taken),
                reads=[a for p, a in arrays if not p.written],
                writes=[a for p, a in arrays if p.written],
            )

        return launch

    def run(self, name, grid, threads, taken):
        """On copies of the arrays that lie between fences."""
        values, fenced = [], []
        for parameter, argument in taken:
            if parameter.pointer and argument is not None:
                fence = np.full(GUARD, np.nan if parameter.dtype is np.float32 else 2**30)
                fence = fence.astype(parameter.dtype)
                copy = np.concatenate([fence, argument.ravel(), fence])
                if parameter.written:
                    fenced.append((argument, copy, fence.tobytes()))
                values.append((np.array(copy[GUARD:].ctypes.data, np.intp), copy))
            else:
                values.append((np.array(np.intp(0) if argument is None else argument), None))
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value, _ in values))
        sizes = (ctypes.c_uint * 3)(*(*grid, 1, 1)[:3])
        ended = self.library.run_grid(self.library[f"run_{name}"], pointers, sizes, threads)
        assert ended, f"{name}: some threads never reach a shuffle or barrier"
        for array, copy, fence in fenced:
            assert copy[:GUARD].tobytes() == fence == copy[-GUARD:].tobytes(), name
            array[...] = copy[GUARD:-GUARD].reshape(array.shape)
