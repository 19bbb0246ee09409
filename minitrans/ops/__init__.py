"""The mathematics: forward and backward pairs in plain array code, for NumPy and CuPy alike."""

# ruff: noqa: F401
# mypy: implicit-reexport

from .activations import (
    erf_gelu,
    erf_gelu_backward,
    gelu,
    gelu_backward,
    relu,
    relu_backward,
    sigmoid,
    sigmoid_backward,
    silu,
    silu_backward,
    softmax,
    softmax_backward,
    tanh,
    tanh_backward,
)
from .attention import (
    attention,
    attention_backward,
    attention_mix,
    attention_mix_backward,
    attention_scores,
    attention_scores_backward,
    repeat_heads,
    repeat_heads_backward,
)
from .convolution import Window, convolve, convolve_backward
from .ctc import ctc, ctc_backward
from .dropout import add_dropout, dropout, dropout_at
from .linear import (
    dot_rows,
    dot_rows_backward,
    linear,
    linear_activation,
    linear_backward,
    linear_residual,
    linears,
    linears_backward,
    relu_linear_backward,
)
from .loss import (
    cross_entropy,
    cross_entropy_backward,
    cross_entropy_with_gradient,
    log_softmax,
    log_sum_exp,
    log_sum_exp_backward,
    pick,
    squared_error,
    squared_error_backward,
    top_k,
)
from .norm import (
    layer_norm,
    layer_norm_backward,
    layer_norm_relu,
    power_norm,
    power_norm_backward,
    rms_norm,
    rms_norm_backward,
)
from .positions import rotary_angles, rotate, rotate_backward, sinusoids
from .recurrent import gru_step, gru_step_backward, monotonic_step, monotonic_step_backward
from .rows import (
    gather_rows,
    gather_rows_backward,
    mix_rows,
    scatter_rows,
    sequence_mean,
    sequence_mean_backward,
)

__all__ = [name for name, value in vars().items() if callable(value)]
