"""`python -m benchmarks.arm` prints the products' innermost loops for NEON, on any machine.

LLVM compiles the kernels' code again for an Apple M1. `arm.sh` runs them under an emulator.
"""

import gc
import os
import re
import sys
import tempfile
from collections import Counter

from .common import print_table

KERNELS = "_block_product", "_streamed", "against_rows"


def _llvm_code():
    """The kernels' code before it meets any one processor's instructions."""
    from numba.core.compiler import CompileResult

    import minitrans_kernels.cpu  # noqa: F401

    found = [thing for thing in gc.get_objects() if type(thing) is CompileResult]
    return {
        c.fndesc.qualname: c.library.get_llvm_str() for c in found if c.fndesc.qualname in KERNELS
    }


def _assembly(code):
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine(
        "apple-m1", opt=3
    )
    module = binding.parse_assembly(code)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_assembly(module)


def _loops(assembly):
    """The instructions of each shortest stretch that multiplies, and may jump back to its start."""
    lines = [line.strip() for line in assembly.splitlines() if not re.match(r"\s+\.|\s*$", line)]
    labels, last = {}, -1
    for i, line in enumerate(lines):
        if line.endswith(":"):
            labels[line[:-1]] = i
        elif (start := labels.get(line.split()[-1], -1)) > last and line.split()[0] != "b":
            body = [text for text in lines[start : i + 1] if not text.endswith(":")]
            if any(text.startswith("fmla") for text in body):
                last = i
                yield body


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {
            "NUMBA_CPU_NAME": "generic",
            "NUMBA_CPU_FEATURES": "",
            "NUMBA_CACHE_DIR": folder,
        }
        codes = _llvm_code()
    rows = []
    for name, code in codes.items():
        for body in _loops(_assembly(code)):
            count = Counter(line.split()[0].partition(".")[0] for line in body)
            rows.append(
                {
                    "kernel": name,
                    "instructions": len(body),
                    "multiply-adds": count["fmla"],
                    "branches": sum(count[kind] for kind in ("b", "cbz", "cbnz", "tbz", "tbnz")),
                    "to or from the stack": sum("[sp" in line for line in body),
                }
            )
            if "--code" in sys.argv:
                print(name, *body, sep="\n    ")
    print_table(rows)


if __name__ == "__main__":
    main()
