"""Matrix products.

The rule for every backward op: the gradient of an input is returned, and the gradient of a
parameter is added to the array that is passed for it. None stands for a frozen one.
"""

from ..backend import Array
from .activations import relu
from .contract import op


@op(x="n i", weight="i o", bias="o?")
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """y = x W + b"""
    y = x @ weight
    return y if bias is None else y + bias


@op(dy="n o", x="n i", weight="i o", dweight="i o?", dbias="o?")
def linear_backward(
    dy: Array, x: Array, weight: Array, dweight: Array | None, dbias: Array | None
) -> Array:
    """dx = dy W^T;  dW += x^T dy;  db += the sum of dy over tokens"""
    if dweight is not None:
        dweight += x.T @ dy
    if dbias is not None:
        dbias += dy.sum(axis=0)
    return dy @ weight.T


@op(x="n i", weight="i o", bias="o?")
def linear_relu(x: Array, weight: Array, bias: Array | None) -> Array:
    """y = relu(x W + b)"""
    return relu(linear(x, weight, bias))


@op(x="n d", table="v d")
def dot_rows(x: Array, table: Array) -> Array:
    """y = x E^T: each row of x against each row of the table. These are tied logits."""
    return x @ table.T


@op(dy="n v", x="n d", table="v d", dtable="v d?")
def dot_rows_backward(dy: Array, x: Array, table: Array, dtable: Array | None) -> Array:
    """dx = dy E;  dE += dy^T x"""
    if dtable is not None:
        dtable += dy.T @ x
    return dy @ table
