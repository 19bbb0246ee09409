"""Check, trace and see the gradients."""

from .cases import gradcheck
from .checks import check_function, check_layer
from .differences import Check
from .fields import ReceptiveField, receptive_field
from .pages import Comparison, Explanation, Report, View, compare, explain, inspect
from .tracing import Record, Trace, example_gradients, jacobian, saliency, trace

__all__ = [
    "Check",
    "Comparison",
    "Explanation",
    "ReceptiveField",
    "Record",
    "Report",
    "Trace",
    "View",
    "check_function",
    "check_layer",
    "compare",
    "example_gradients",
    "explain",
    "gradcheck",
    "inspect",
    "jacobian",
    "receptive_field",
    "saliency",
    "trace",
]
