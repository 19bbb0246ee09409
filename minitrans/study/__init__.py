"""Check, trace and see the gradients."""

from .cases import gradcheck
from .checking.verdict import Check
from .checks import check_function, check_layer
from .curvature import Sharpness, hessian_vector_product, sharpness
from .fields import ReceptiveField, receptive_field
from .pages import Comparison, Explanation, Report, View, compare, explain, inspect
from .tracing import LayerCall, Trace, example_gradients, jacobian, saliency, trace

__all__ = [
    "Check",
    "Comparison",
    "Explanation",
    "LayerCall",
    "ReceptiveField",
    "Report",
    "Sharpness",
    "Trace",
    "View",
    "check_function",
    "check_layer",
    "compare",
    "example_gradients",
    "explain",
    "gradcheck",
    "hessian_vector_product",
    "inspect",
    "jacobian",
    "receptive_field",
    "saliency",
    "sharpness",
    "trace",
]
