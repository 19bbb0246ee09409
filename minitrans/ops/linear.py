"""Matrix products.

The rule for every backward op: the gradient of an input is returned, and the gradient of a
parameter is added to the array that is passed for it. None stands for a frozen one.
"""

from typing import Any

from ..backend import Array
from .activations import gelu, relu, relu_backward
from .contract import op, require
from .dropout import add_dropout, check_rate

type Arrays = tuple[Array, ...]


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


@op(x="n i", weights="i o*", biases="o*?")
def linears(x: Array, weights: Arrays, biases: Arrays) -> Arrays:
    """y_j = x W_j + b_j: several maps of one input, such as attention's query, key and value"""
    return tuple(linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True))


@op(dys="n o*", x="n i", weights="i o*", dweights="i o*?", dbiases="o*?")
def linears_backward(
    dys: Arrays, x: Array, weights: Arrays, dweights: Arrays, dbiases: Arrays
) -> Array:
    """dx = sum_j dy_j W_j^T: x fed every map, so their gradients add."""
    maps = zip(dys, weights, dweights, dbiases, strict=True)
    dx, *others = (linear_backward(dy, x, *parameters) for dy, *parameters in maps)
    for other in others:
        dx += other
    return dx


def _check_activation(*arguments: Any) -> None:
    require(arguments[-1] in ("relu", "gelu"), "the activation is relu or gelu")


@op(_check_activation, x="n i", weight="i o", bias="o?")
def linear_activation(
    x: Array, weight: Array, bias: Array | None, activation: str
) -> tuple[Array, Array]:
    """y = activation(x W + b), and what the activation's backward op reads: y, or GELU's input"""
    before = linear(x, weight, bias)
    if activation == "gelu":
        return gelu(before), before
    y = relu(before)
    return y, y


@op(check_rate, skip="n o", x="n i", weight="i o", bias="o?")
def linear_residual(
    skip: Array, x: Array, weight: Array, bias: Array | None, rate: float, key: int, first_row: int
) -> Array:
    """y = skip + dropout(x W + b): the end of a residual branch"""
    update = linear(x, weight, bias)
    if rate:
        return add_dropout(skip, update, rate, key, first_row)
    update += skip
    return update


@op(dy="n o", x="n i", weight="i o", dweight="i o?", dbias="o?")
def relu_linear_backward(
    dy: Array, x: Array, weight: Array, dweight: Array | None, dbias: Array | None
) -> Array:
    """As `linear_backward`, and on through the ReLU that made x: dz = (dy W^T) (x > 0)"""
    return relu_backward(linear_backward(dy, x, weight, dweight, dbias), x)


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
