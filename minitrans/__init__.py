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

# Each module is imported on first use, which keeps `minitrans --help` quick.
_MODULES = {
    "backend": ["use_kernels"],
    "exchange.exporting": ["export"],
    "exchange.importing": ["import_bert", "import_gpt2", "import_llama"],
    "packing": ["Batch", "Packing", "Sequences"],
    "runs.demos": ["demo"],
    "runs.train": ["train"],
    "runs.trained": ["Trained", "load"],
    "study": ["compare", "explain", "gradcheck", "inspect", "trace"],
    "study.checks": ["check_function", "check_layer"],
    "study.exercises": ["exercises"],
    "training.fitting": ["fit", "load_weights"],
    "training.optimizer": ["Optimizer"],
    "training.prediction": ["predict"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = ["DivergenceError", "InputError", "MinitransError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'minitrans' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
