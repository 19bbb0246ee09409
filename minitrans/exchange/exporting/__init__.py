"""A run as a folder for another toolkit: a checkpoint of transformers', or ONNX graphs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...errors import InputError, require_extra
from ...methods.lora import merge_lora
from ...models import Model
from ...ops.contract import require
from ...runs.trained import Trained, load

# For each format, the extra and those of its modules that export needs.
_NEEDS = {
    "transformers": ("import", ["tokenizers", "ml_dtypes"]),
    "onnx": ("onnx", ["onnx", "onnxruntime"]),
}


def export(
    run: str | Path | Trained, to: str, out: str | Path, *, model: type[Model] | None = None
) -> Path:
    """Write a run in a new or empty folder, for "transformers" or for "onnx".

    What is written is read back and compared with the run. If that fails, nothing is left.
    """
    require(to in _NEEDS, f"export takes --to {' or '.join(_NEEDS)}, not {to}")
    extra, modules = _NEEDS[to]
    for module in modules:
        require_extra(module, extra, "export")
    if to == "onnx":
        from .to_onnx import write_onnx as write
    else:
        from .to_transformers import write_checkpoint as write
    out = Path(out)
    _refuse_if_taken(out)
    trained = _plain(run) if isinstance(run, Trained) else load(run, model=model)
    try:
        with _staged(out) as folder:
            write(trained, folder)
    except InputError as error:
        raise InputError(f"{trained.folder.path} cannot be exported to {to}: {error}") from None
    return out


def _plain(trained: Trained) -> Trained:
    """On the CPU, in float32, and with any adapters merged. The caller's model stays as it is."""
    model = trained.model.copy("float32", "cpu")
    if any(name.endswith("lora_a") for name in model.weights):
        merge_lora(model)
    return replace(trained, model=model, device="cpu")


def _refuse_if_taken(out: Path) -> None:
    """Hidden files, such as a repository's, may be there: export writes none."""
    require(not out.is_file(), f"{out} is a file; --out takes a folder")
    shown = any(not path.name.startswith(".") for path in out.glob("*"))
    require(not shown, f"{out} holds other files: choose an empty or new folder")


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A hidden folder, whose files move to `out` if all goes well."""
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export-", dir=out) as hidden:
            yield Path(hidden)
            _refuse_if_taken(out)
            for path in list(Path(hidden).iterdir()):
                path.rename(out / path.name)
    except BaseException:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        raise
