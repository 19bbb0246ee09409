"""Matrix products.

The rule for every backward op: the gradient of an input is returned, and the gradient of a
parameter is added to the array that is passed for it.
"""

from typing import Any

from ..backend import Array
from .activations import gelu, relu
from .contract import op, require


@op(x="n i", weight="i o", bias="o?")
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """y = x W + b"""
    y = x @ weight
    return y if bias is None else y + bias


@op(dy="n o", x="n i", weight="i o", dweight="i o", dbias="o?")
def linear_backward(
    dy: Array, x: Array, weight: Array, dweight: Array, dbias: Array | None
) -> Array:
    """dx = dy W^T;  dW += x^T dy;  db += the sum of dy over tokens"""
    dweight += x.T @ dy
    if dbias is not None:
        dbias += dy.sum(axis=0)
    return dy @ weight.T


def _check_activation(*arguments: Any) -> None:
    require(arguments[-1] in ("relu", "gelu"), "the activation is relu or gelu")


@op(_check_activation, x="n i", weight="i o", bias="o")
def linear_activation(x: Array, weight: Array, bias: Array, activation: str) -> tuple[Array, Array]:
    """y = activation(x W + b), and what the activation's backward op reads: y, or GELU's input"""
    before = linear(x, weight, bias)
    return (gelu(before), before) if activation == "gelu" else (y := relu(before), y)


@op(x="n d", table="v d")
def dot_rows(x: Array, table: Array) -> Array:
    """y = x E^T: each row of x against each row of the table. These are tied logits."""
    return x @ table.T


@op(dy="n v", x="n d", table="v d", dtable="v d")
def dot_rows_backward(dy: Array, x: Array, table: Array, dtable: Array) -> Array:
    """dx = dy E;  dE += dy^T x"""
    dtable += dy.T @ x
    return dy @ table
