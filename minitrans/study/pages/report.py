"""`inspect`: what a trained model does with one sentence, as a page that needs nothing else."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import ops
from ...backend import Array, Ids, to_host
from ...charts import line_chart, text
from ...layers import PostNormResidual, PreNormResidual, Run, SelfAttention
from ...models import ByteNet, Encoder, Model
from ...runs.trained import Trained
from ...text.classes import ClassCodec
from ...workers import Workers
from ..fields import receptive_field, sees_all
from ..tracing import Trace, saliency, trace
from .deciding import word_effects
from .example import NO_TOKEN, Namer, from_run
from .page import View, label, section, table
from .svg import colour_scale, heat_map, thumbnail

MAX_TOKENS = 256  # a side; saliency takes a backward pass for each
_OTHERS = 3  # tokens to show beside each one of the output
_SALIENCY = (
    "Gradient saliency",
    "How much each output (row) depends on each input (column): the norm of the gradient "
    "of its log-probability at that input's embedding, over the row's largest.",
)
_DECIDING = (
    "The words that decided",
    "How much each word (column) speaks for each output (row): the fall in the output's log-odds "
    "when that word's embeddings are zeroed, over the row's largest.",
)


@dataclass(frozen=True)
class AttentionMap:
    """One layer's attention weights, (heads, queries, keys), with the token of each row and column.

    A decoder's query is named by the token that it predicts.
    """

    weights: Array
    queries: list[str]
    keys: list[str]

    def __repr__(self) -> str:
        return "<attention of {} heads, {} queries and {} keys>".format(*self.weights.shape)

    def records(self) -> list[dict[str, Any]]:
        """A row for each weight, as `pandas.DataFrame` or `csv.DictWriter` takes them."""
        return [
            {
                "head": head,
                "query_position": i,
                "query": self.queries[i],
                "key_position": j,
                "key": self.keys[j],
                "weight": float(weight),
            }
            for (head, i, j), weight in np.ndenumerate(self.weights)
        ]


@dataclass(frozen=True, repr=False)
class Report(View):
    views: dict[str, View]  # translation, saliency, attention, receptive_field, gradients, training
    attention: dict[str, AttentionMap]  # by layer


def inspect(trained: Trained, source: str, target: str | None = None) -> Report:
    """Look at the model's own output for `source`, or at how it scores `target`."""
    with Workers(1):
        example = from_run(trained, source, target, MAX_TOKENS)
        model, batch = example.model, example.batch
        record = trace(example.member, batch)
        chances = to_host(ops.softmax(model(batch, Run())[0]))
        if isinstance(model, Encoder) and isinstance(codec := trained.codec, ClassCodec):
            influence = word_effects(model, codec, batch, source).clip(min=0)
            about, columns = _DECIDING, codec.words(source)
        else:
            influence, about, columns = saliency(example.member, batch), _SALIENCY, example.sources
    in_slots = not (model.stepwise or example.pooled)
    ids = chances.argmax(axis=1) if in_slots else batch.targets
    sources, inputs, outputs = example.sources, example.inputs, example.target_names(ids)
    if example.pooled and model.config.per_word:
        outputs = [f"{word}/{tag}" for word, tag in zip(inputs, outputs, strict=True)]
    if in_slots:
        inputs = outputs = [name if i else NO_TOKEN for i, name in zip(ids, outputs, strict=True)]
    attention = dict(_attention(record, sources, inputs, outputs))

    relative = influence / np.maximum(influence.max(axis=1, keepdims=True), 1e-30)
    sections = {
        "translation": (
            "Output",
            "Each token with its probability and, below it, the likeliest others.",
            f"<p>{text(source)}\n→ <b>{text(example.output)}</b></p>"
            + "".join(_tokens(outputs, ids, chances, example.target_names))
            + colour_scale("doubt"),
        ),
        "saliency": (*about, heat_map("", relative, outputs, columns) + colour_scale()),
        "attention": (
            "Attention",
            "Rows are queries and columns are keys. A decoder's row is named by what it predicts. "
            "Open a layer below the table to see its tokens.",
            _glance(attention) + "".join(_heads(attention)) if attention else "",
        ),
        "receptive_field": (
            "Receptive field",
            "The positions at each depth that reach one output.",
            "".join(_fields(example.member, sources, inputs)),
        ),
        "gradients": (
            "Gradient norms by depth",
            "Of this sentence's loss a token.",
            _depths(record),
        ),
        "training": ("Training", "", _curves(trained.folder.metrics())),
    }
    views = {name: section(*parts) for name, parts in sections.items() if parts[-1]}
    heading = f"<h1>{text(example.title)}</h1>"
    heading += f"<p>{text(type(model).__name__)}, {model.parameter_count():,} weights</p>"
    if example.note:
        heading += f"<p>Saliency, attention and gradients are those of {example.note}.</p>"
    return Report(heading + "".join(view.markup for view in views.values()), views, attention)


def _tokens(pieces: list[str], ids: Ids, chances: Array, names: Namer) -> Iterator[str]:
    for piece, own, row in zip(pieces, ids, chances, strict=True):
        likeliest = np.argsort(-row, kind="stable")[: _OTHERS + 1]
        others = likeliest[likeliest != own][:_OTHERS]
        below = "".join(
            f"<small>{label(name)}</small><small>{p:.2f}</small>"
            for name, p in zip(names(others), row[others], strict=True)
        )
        top = f"<b>{label(piece)}</b><small>{row[own]:.2f}</small>"
        yield f'<div class="token" style="--doubt:{1 - row[own]:.2f}"><div>{top}</div>{below}</div>'


def _attention(
    record: Trace, sources: list[str], inputs: list[str], outputs: list[str]
) -> Iterator[tuple[str, AttentionMap]]:
    for path, call in record.items():
        if call.weights is not None:
            encodes = path.startswith("encoder")
            keys = inputs if isinstance(call.layer, SelfAttention) and not encodes else sources
            queries = sources if encodes else outputs
            yield path.removesuffix(".branch"), AttentionMap(call.weights[0], queries, keys)


def _glance(attention: dict[str, AttentionMap]) -> str:
    """Every head of every layer, in one table."""
    heads = max(len(layer.weights) for layer in attention.values())
    rows = ([name, *map(thumbnail, layer.weights)] for name, layer in attention.items())
    return table("glance", [f"head {head}" for head in range(heads)], rows) + colour_scale()


def _heads(attention: dict[str, AttentionMap]) -> Iterator[str]:
    crossing = [name for name in attention if name.endswith("cross")]
    for name, layer in attention.items():
        maps = (
            heat_map(f"head {head}", weights, layer.queries, layer.keys)
            for head, weights in enumerate(layer.weights)
        )
        shown = " open" if name == (crossing or list(attention))[-1] else ""
        yield f"<details{shown}><summary>{text(name)}</summary>{''.join(maps)}</details>"


def _fields(model: Model, sources: list[str], inputs: list[str]) -> Iterator[str]:
    for name, stack, tokens in (
        ("encoder", model.encoder, sources),
        ("decoder", model.decoder, inputs),
    ):
        field = receptive_field([] if stack is None or sees_all(stack) else stack)
        if (isinstance(model, ByteNet) or name == "encoder") and field.size > 1:
            position = len(tokens) // 2 if name == "encoder" else len(tokens) - 1
            levels = field.levels(position, len(tokens))
            kept = [0] + [i + 1 for i, window in enumerate(field.windows) if window.reach]
            names = ["input", *(f"dilation\xa0{field.windows[i - 1].dilation}" for i in kept[1:])]
            grid = np.array([np.isin(np.arange(len(tokens)), levels[i]) for i in kept], float)
            caption = f"The {name} spans {field.size} positions. This is output {position}."
            yield heat_map(caption, grid, names, tokens)


def _depths(record: Trace) -> str:
    names: list[str] = []
    flowing: dict[str, list[tuple[float, float]]] = {}
    weights: dict[str, list[tuple[float, float]]] = {}
    for path, call in record.items():
        if isinstance(call.layer, PreNormResidual | PostNormResidual) and call.dinput is not None:
            stack, _, name = path.partition(".")
            own = (g for name, g in record.grads.items() if name.startswith(f"{path}."))
            depth = len(names)
            names.append(name)
            flowing.setdefault(stack, []).append((depth, float(np.linalg.norm(call.dinput))))
            weights.setdefault(stack, []).append((depth, math.hypot(*map(np.linalg.norm, own))))
    charts = {"At each residual branch's input": flowing, "Of each branch's weights": weights}
    return "".join(line_chart(title, names, lines, log=True) for title, lines in charts.items())


def curve(records: list[dict[str, Any]], name: str, x: str = "step") -> list[tuple[float, float]]:
    """One measure from a run's log."""
    return [(record[x], record[name]) for record in records if name in record and x in record]


def _curves(records: list[dict[str, Any]]) -> str:
    losses = {"training": curve(records, "loss"), "validation": curve(records, "valid_loss")}
    norms = {"norm": curve(records, "grad_norm")}
    return (
        line_chart("Loss a token. Training's includes smoothing and dropout.", "step", losses, True)
        + line_chart("Gradient norm, before clipping", "step", norms, log=True)
        + line_chart("Learning rate", "step", {"lr": curve(records, "lr")})
    )
