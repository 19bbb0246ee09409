"""The mathematics: forward and backward pairs in plain array code, for NumPy and CuPy alike."""

from .activations import (
    gelu,
    gelu_backward,
    relu,
    relu_backward,
    sigmoid,
    sigmoid_backward,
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
)
from .convolution import Window, convolve, convolve_backward
from .ctc import ctc, ctc_backward
from .dropout import add_dropout, dropout
from .linear import dot_rows, dot_rows_backward, linear, linear_activation, linear_backward
from .loss import cross_entropy, cross_entropy_backward, log_softmax, log_sum_exp, pick, top_k
from .norm import (
    layer_norm,
    layer_norm_backward,
    power_norm,
    power_norm_backward,
    rms_norm,
    rms_norm_backward,
)
from .positions import rotary_angles, rotate, rotate_backward, sinusoids
from .recurrent import gru_step, gru_step_backward, monotonic_step, monotonic_step_backward
from .rows import gather_rows, gather_rows_backward, scatter_rows

__all__ = [
    "Window",
    "add_dropout",
    "attention",
    "attention_backward",
    "attention_mix",
    "attention_mix_backward",
    "attention_scores",
    "attention_scores_backward",
    "convolve",
    "convolve_backward",
    "cross_entropy",
    "cross_entropy_backward",
    "ctc",
    "ctc_backward",
    "dot_rows",
    "dot_rows_backward",
    "dropout",
    "gather_rows",
    "gather_rows_backward",
    "gelu",
    "gelu_backward",
    "gru_step",
    "gru_step_backward",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "linear_activation",
    "linear_backward",
    "log_softmax",
    "log_sum_exp",
    "monotonic_step",
    "monotonic_step_backward",
    "pick",
    "power_norm",
    "power_norm_backward",
    "relu",
    "relu_backward",
    "rms_norm",
    "rms_norm_backward",
    "rotary_angles",
    "rotate",
    "rotate_backward",
    "scatter_rows",
    "sigmoid",
    "sigmoid_backward",
    "sinusoids",
    "softmax",
    "softmax_backward",
    "tanh",
    "tanh_backward",
    "top_k",
]
