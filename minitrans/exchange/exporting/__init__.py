"""Export a run for another toolkit, as a transformers checkpoint or as ONNX graphs."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...errors import InputError, require_extra
from ...methods.lora import merge_lora
from ...models import Model
from ...ops.contract import require
from ...runs.trained import Trained, load
from ...training.store import require_empty


def export(
    run: str | Path | Trained, to: str, out: str | Path, *, model: type[Model] | None = None
) -> Path:
    """Write a run in a new or empty folder, for "transformers" or for "onnx".

    What is written is read back and compared with the run. If that fails, nothing is left.
    """
    require(to in ("transformers", "onnx"), f"export takes --to transformers or onnx, not {to}")
    if to == "onnx":
        require_extra("onnx", "onnx", "export")
        require_extra("onnxruntime", "onnx", "export")
        from .to_onnx import write_onnx as write
    else:
        require_extra("tokenizers", "import", "export")
        require_extra("ml_dtypes", "import", "export")
        from .to_transformers import write_checkpoint as write
    out = Path(out)
    require_empty(out)
    trained = _plain(run) if isinstance(run, Trained) else load(run, model=model)
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    with TemporaryDirectory(prefix=".export-", dir=nearest) as hidden:
        try:
            write(trained, Path(hidden))
            require_empty(out)
        except InputError as error:
            raise InputError(f"{trained.folder.path} cannot be exported to {to}: {error}") from None
        out.mkdir(parents=True, exist_ok=True)
        for path in list(Path(hidden).iterdir()):
            path.rename(out / path.name)
    return out


def _plain(trained: Trained) -> Trained:
    """On the CPU, in float32, and with any adapters merged. The caller's model stays as it is."""
    model = trained.model.copy("float32", "cpu")
    if any(name.endswith("lora_a") for name in model.weights):
        merge_lora(model)
    return replace(trained, model=model, device="cpu")
