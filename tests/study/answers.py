"""Answers to the course's exercises: by the engine's ops, and as a student writes them."""

import re
import textwrap

BY_OPS = [
    "return ops.linear_backward(dy, x, weight, dweight, dbias)",
    "return ops.relu_backward(dy, y)",
    "return ops.softmax_backward(dp, p)",
    "return ops.cross_entropy_backward(dlosses, logits, targets)",
    "ops.gather_rows_backward(dy, ids, dtable)",
    "return ops.layer_norm_backward(dy, x, gain, dgain, dbias, EPS)",
    "return ops.attention_backward(dy, q, k, v, *[Packing([len(q)])] * 2, 1, True)",
    """
    window = ops.Window(len(weight), dilation)
    return ops.convolve_backward(dy, x, weight, dweight, dbias, Packing([len(x)]), window)
    """,
    """
    dmixed, (dq, dk, dv) = out_backward(dy), np.zeros((3, *q.shape), q.dtype)
    for tile in tiles:
        dq[tile], dk[tile], dv[tile] = attention_backward(dmixed[tile], q[tile], k[tile], v[tile])
    return query_backward(dq) + key_backward(dk) + value_backward(dv)
    """,
    """
    dh = dy + second_norm_backward(convolution_backward(relu_backward(down_backward(dy))))
    return dh + first_norm_backward(attention_backward(dh))
    """,
]
BY_HAND = [
    """
    dweight += x.T @ dy
    dbias += dy.sum(axis=0)
    return dy @ weight.T
    """,
    "return dy * (y > 0)",
    "return p * (dp - (p * dp).sum(axis=-1, keepdims=True))",
    """
    p = softmax(logits)
    p[np.arange(len(p)), targets] -= 1
    return p * dlosses[:, None]
    """,
    "np.add.at(dtable, ids, dy)",
    """
    z, s = normalise(x)
    dgain += (dy * z).sum(axis=0)
    dbias += dy.sum(axis=0)
    dz, mean = dy * gain, lambda a: a.mean(axis=1, keepdims=True)
    return (dz - mean(dz) - z * mean(dz * z)) / s
    """,
    """
    a = attention_weights(q, k)
    ds = softmax_backward(dy @ v.T, a) * q.shape[1] ** -0.5
    return ds @ k, ds.T @ q, a.T @ dy
    """,
    """
    dx = np.zeros_like(x)
    dbias += dy.sum(axis=0)
    for j in range(len(weight)):
        delay = (len(weight) - 1 - j) * dilation
        dweight[j] += delayed(x, delay).T @ dy
        dx += delayed(dy[::-1], delay)[::-1] @ weight[j].T
    return dx
    """,
    *BY_OPS[8:],
]


def fill_in(folder, answers):
    for path, answer in zip(sorted(folder.glob("e*.py")), answers, strict=True):
        text = path.read_text("utf-8")
        blank = re.search(r"( +)raise NotImplementedError.*", text)
        filled = text.replace(blank[0], textwrap.indent(textwrap.dedent(answer), blank[1]))
        path.write_text(f"from minitrans import Packing, ops\n{filled}", "utf-8")
