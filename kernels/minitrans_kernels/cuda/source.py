"""The CUDA C of every kernel, as one program. Reading it needs no CuPy."""

from pathlib import Path

OPTIONS = ("--std=c++17",)


def source() -> str:
    folder = Path(__file__).parent
    files = [folder / "common.cuh", *sorted(folder.glob("*.cu"))]
    return "\n".join(file.read_text("utf-8") for file in files)
