"""CuPy's RawModule for the strict stand-in: it builds the real CUDA source with g++."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

GUARD = 64  # numbers on each side of an array, which a kernel must leave alone


class RawModule:
    def __init__(self, code, options):
        self.parameters = dict(re.findall(r"^KERNEL (\w+)\((.*?)\)", code, re.M | re.S))
        entries = (
            f'extern "C" void run_{name}(int b, int t, void** a) {{ run({name}, b, t, a); }}'
            for name in self.parameters
        )
        program = "\n".join([Path(__file__).with_suffix(".h").read_text(), code, *entries])
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-x", "c++", *options]
            subprocess.run(
                ["g++", *flags, "-", "-o", f"{folder}/k.so"], input=program.encode(), check=True
            )
            self.library = ctypes.CDLL(f"{folder}/k.so")

    def get_function(self, name):
        def launch(grid, block, arguments):
            fenced, values = {}, []
            for declared, argument in zip(self.parameters[name].split(","), arguments, strict=True):
                dtype = np.float32 if re.search("float|Statistics|Softmax", declared) else np.int64
                if "*" not in declared:
                    assert type(argument) is dtype, declared
                    values.append(np.array(argument))
                elif argument is None:
                    values.append(np.zeros(1, np.intp))
                else:
                    array = argument._values
                    assert (array.dtype, array.flags.c_contiguous) == (dtype, True), declared
                    fence = np.full(GUARD, np.nan if dtype is np.float32 else 2**40, dtype)
                    fresh = array, np.concatenate([fence, array.ravel(), fence]), fence.tobytes()
                    padded = fenced.setdefault(id(argument), fresh)[1]
                    values.append(np.array(padded[GUARD:].ctypes.data, np.intp))
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            self.library[f"run_{name}"](min(grid[0], 5), block[0], pointers)  # so that threads loop
            for array, padded, fence in fenced.values():
                assert padded[:GUARD].tobytes() == fence == padded[-GUARD:].tobytes(), name
                array[...] = padded[GUARD:-GUARD].reshape(array.shape)

        return launch
