"""The Transformer and ByteNet with hand-written, exactly checked backward passes."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DivergenceError, InputError, MinitransError

if TYPE_CHECKING:
    from .backend import use_kernels as use_kernels
    from .exchange.exporting import export as export
    from .exchange.importing import import_bert as import_bert
    from .exchange.importing import import_gpt2 as import_gpt2
    from .exchange.importing import import_llama as import_llama
    from .packing import Batch as Batch
    from .packing import Packing as Packing
    from .packing import Sequences as Sequences
    from .runs.demos import demo as demo
    from .runs.train import train as train
    from .runs.trained import Trained as Trained
    from .runs.trained import load as load
    from .study import check_function as check_function
    from .study import check_layer as check_layer
    from .study import compare as compare
    from .study import explain as explain
    from .study import gradcheck as gradcheck
    from .study import inspect as inspect
    from .study import trace as trace
    from .study.exercises import exercises as exercises
    from .training.fitting import fit as fit
    from .training.fitting import load_weights as load_weights
    from .training.optimizer import Optimizer as Optimizer
    from .training.prediction import predict as predict

# Imported on first use, which keeps `minitrans --help` quick.
_HOMES = {
    "Batch": "packing",
    "Optimizer": "training.optimizer",
    "Packing": "packing",
    "Sequences": "packing",
    "Trained": "runs.trained",
    "check_function": "study",
    "check_layer": "study",
    "demo": "runs.demos",
    "compare": "study",
    "explain": "study",
    "exercises": "study.exercises",
    "export": "exchange.exporting",
    "fit": "training.fitting",
    "gradcheck": "study",
    "import_bert": "exchange.importing",
    "import_gpt2": "exchange.importing",
    "import_llama": "exchange.importing",
    "inspect": "study",
    "load": "runs.trained",
    "load_weights": "training.fitting",
    "predict": "training.prediction",
    "trace": "study",
    "train": "runs.train",
    "use_kernels": "backend",
}
__all__ = ["DivergenceError", "InputError", "MinitransError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'minitrans' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
