"""Check, trace and see the gradients."""

# ruff: noqa: F401
# mypy: implicit-reexport

from .cases import gradcheck
from .checking.verdict import Check
from .checks import check_function, check_layer
from .curvature import (
    Sharpness,
    example_gradients,
    gauss_newton_product,
    hessian_vector_product,
    sharpness,
)
from .fields import ReceptiveField, receptive_field
from .jacobians import jacobian, jvp, ntk, parameter_jacobian
from .pages.comparison import Comparison, compare
from .pages.explaining.explanation import Explanation, explain
from .pages.page import View
from .pages.report import AttentionMap, Report, inspect
from .tracing import LayerCall, Trace, saliency, trace
