"""10. A whole block: a pre-norm Transformer's, with ByteNet's convolution in its second half.

    h = x + attention(norm(x))
    y = h + linear(relu(convolution(norm(h))))

A sum hands its gradient to both terms, and a value that is used twice collects from both uses.
Find dh first, and then dx.
"""

# ruff: noqa: RUF059  (the unused names are for your answer)

from e01_linear import Linear
from e02_relu import ReLU
from e06_layer_norm import LayerNorm
from e08_convolution import Convolution
from e09_self_attention import SelfAttention

from minitrans.layers import Layer


class Block(Layer):
    def __init__(self, width, heads, dilation):
        self.first_norm = LayerNorm(width)
        self.attention = SelfAttention(width, heads)
        self.second_norm = LayerNorm(width)
        self.convolution = Convolution(width, 2 * width, taps=2, dilation=dilation)
        self.relu = ReLU()
        self.down = Linear(2 * width, width)

    def forward(self, x, run):
        normed_x, first_norm_backward = self.first_norm(x, run)
        attended, attention_backward = self.attention(normed_x, run)
        h = x + attended

        normed_h, second_norm_backward = self.second_norm(h, run)
        convolved, convolution_backward = self.convolution(normed_h, run)
        hidden, relu_backward = self.relu(convolved, run)
        update, down_backward = self.down(hidden, run)

        def backward(dy):
            """Return dx."""
            raise NotImplementedError("exercise 10")

        return h + update, backward
