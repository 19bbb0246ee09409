"""Compiled kernels on disk.

Numba's own cache watches only a kernel's own file, ignores a folder that it cannot write to, and
runs whatever it reads. Here a file is named after all that went into it, and carries a checksum.
"""

import hashlib
import os
import pickle
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

_HERE = Path(__file__).parent
_CHECKSUM = hashlib.sha256().digest_size
SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_HERE.glob("*.py"))))).hexdigest()


def folders() -> list[Path]:
    """Where kernels are looked for. They are saved in the first that can be written to."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "minitrans")]
    return [_HERE / "__pycache__", Path(user_cache_dir("minitrans", appauthor=False))]


@cache
def _announce() -> None:
    print("Compiling the CPU kernels. This happens once.", file=sys.stderr, flush=True)


class KernelCache(NullCache):  # type: ignore[misc]
    """What Numba asks before it compiles `function`, and tells afterwards."""

    def __init__(self, function: Any) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def _paths(self, codegen: Any) -> list[Path]:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        build = codegen.magic_tuple(), numba.config.BOUNDSCHECK  # the first names the processor
        key = hashlib.sha256(repr((SOURCES, versions, build)).encode()).hexdigest()[:16]
        return [folder / f"{self.name}-{key}.nbc" for folder in folders()]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(context.codegen()):
            with suppress(OSError):
                saved = path.read_bytes()
                checksum, code = saved[:_CHECKSUM], saved[_CHECKSUM:]
                if hashlib.sha256(code).digest() == checksum:
                    return CompileResult._rebuild(context, *pickle.loads(code))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        code = serialize.dumps(compiled._reduce())
        for path in self._paths(compiled.codegen):
            draft = path.with_suffix(f".{uuid.uuid4().hex}")  # another process may be saving too
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(code).digest() + code)
                os.replace(draft, path)
                return
            with suppress(OSError):
                draft.unlink()
