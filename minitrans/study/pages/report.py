"""`inspect`: what a trained model does with one sentence, as a page that needs nothing else."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backend import Array, to_host
from ...charts import line_chart, text
from ...layers import PostNormResidual, PreNormResidual, Run, SelfAttention
from ...models import ByteNet, Encoder, Model
from ...models.transducer.reader import SourceReader
from ...runs.trained import Trained
from ...text.classes import ClassCodec
from ...workers import Workers
from ..fields import receptive_field, sees_all
from ..tracing import Trace, saliency, trace
from .deciding import word_effects
from .example import Example, from_run
from .output import glossary, output_view
from .page import View, section, table
from .svg import colour_scale, heat_map, thumbnail

MAX_TOKENS = 256  # a side; saliency takes a backward pass for each
TRAINING_LOSS = "The training loss includes label smoothing and dropout."
_ALIGNMENT = (
    "Alignment",
    "The transducer reads the source from left to right, and writes as it goes. A row has the "
    "probability that its output was written at each source token, given the outputs up to it.",
)
_SALIENCY = (
    "Gradient saliency",
    "How sensitive each output is to each input: the norm of the gradient of the output's "
    "log-probability at the input's embedding, as a share of the largest in its row. It is not "
    "an alignment, as an output also depends on the context.",
)
_DECIDING = (
    "The words that decided",
    "How much each word supports each output: how far the output's log-odds fall when the word's "
    "embeddings are set to zero, as a share of the largest fall in its row.",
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
    views: dict[str, View]  # by name, in the page's order
    attention: dict[str, AttentionMap]  # by layer


def inspect(trained: Trained, source: str, target: str | None = None) -> Report:
    """Look at the model's own output for `source`, or at how it scores `target`."""
    with Workers(1):
        example = from_run(trained, source, target, MAX_TOKENS)
        model, batch = example.model, example.batch
        record = trace(example.member, batch)
        logits, _ = model(batch, Run())
        sources, inputs = example.sources, example.inputs
        outputs = example.target_names(batch.targets)
        if example.in_slots:
            inputs = outputs = example.output_names(to_host(logits).argmax(axis=1))
        if example.pooled and model.config.per_word:
            outputs = [f"{word}/{tag}" for word, tag in zip(inputs, outputs, strict=True)]
        views = {"translation": output_view(trained, example, logits)}
        alignment = "".join(_alignment(record, outputs, sources))
        influence = _influence(trained, example, outputs)
    attention = dict(_attention(record, sources, inputs, outputs))

    sections = {
        "alignment": (*_ALIGNMENT, alignment),
        "saliency": influence,
        "attention": (
            "Attention",
            "Each row is a query's weights over the keys. In a decoder, a row is named by the "
            "token that it predicts. Open a layer below the table to see its tokens.",
            _glance(attention) + "".join(_heads(attention)) if attention else "",
        ),
        "receptive_field": (
            "Receptive field",
            "The positions at each depth that can affect one output.",
            "".join(_fields(example.member, sources, inputs)),
        ),
        "gradients": (
            "Gradient norms by depth",
            "The gradient is that of this sentence's mean loss per token.",
            _depths(record),
        ),
        "training": ("Training", TRAINING_LOSS, curves({"": trained.folder.metrics()})),
    }
    views |= {name: section(*parts) for name, parts in sections.items() if parts[-1]}
    notes = [f"{type(model).__name__}, {model.parameter_count():,} weights."]
    if example.note:
        notes.append(f"The maps and gradients are those of {example.note}.")
    if example.continuation:
        notes.append(f"The maps cover the model's last window, of {len(inputs)} tokens.")
    notes += ["Point at a map to see a value.", glossary([*sources, *inputs, *outputs])]
    markup = f"<h1>{text(example.title)}</h1><p>{text(' '.join(notes))}</p>"
    markup += "".join(view.markup for view in views.values())
    return Report(markup, views, attention, title=f"{example.title}: {source}")


def _alignment(record: Trace, outputs: list[str], sources: list[str]) -> Iterator[str]:
    for call in record.values():
        if isinstance(call.layer, SourceReader):
            values = call.layer.token_maps(call.input, call.run)["alignment"]
            yield heat_map("", values, outputs, sources, ("output", "source")) + colour_scale()


def _influence(trained: Trained, example: Example, outputs: list[str]) -> tuple[str, str, str]:
    """The title, the note and the map of how much each output depends on each input."""
    model, codec = example.member, trained.codec
    if isinstance(model, Encoder) and isinstance(codec, ClassCodec):
        values = word_effects(model, codec, example.batch, example.source).clip(min=0)
        about, columns = _DECIDING, codec.words(example.source)
    else:
        values, about, columns = saliency(model, example.batch), _SALIENCY, example.sources
    if example.continuation:  # the prompt is not output
        count = len(example.continuation[0])
        values, outputs = values[-count:], outputs[-count:]
    shares = values / np.maximum(values.max(axis=1, keepdims=True), 1e-30)
    return *about, heat_map("", shares, outputs, columns, ("output", "input")) + colour_scale()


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
    rows = ([text(name), *map(thumbnail, layer.weights)] for name, layer in attention.items())
    return table("glance", [f"head {head}" for head in range(heads)], rows) + colour_scale()


def _heads(attention: dict[str, AttentionMap]) -> Iterator[str]:
    crossing = [name for name in attention if name.endswith("cross")]
    for name, layer in attention.items():
        maps = (
            heat_map(f"head {head}", weights, layer.queries, layer.keys, ("query", "key"))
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
            yield heat_map(caption, grid, names, tokens, ("depth", "position"))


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


def curves(logs: dict[str, list[dict[str, Any]]]) -> str:
    """Charts with a line for each run's log."""

    def chart(caption: str, key: str, x: str = "step", log: bool = True) -> str:
        return line_chart(caption, x, {name: curve(r, key, x) for name, r in logs.items()}, log)

    keys = dict.fromkeys(key for records in logs.values() for record in records for key in record)
    scores = [key for key in keys if key.startswith("valid_") and key != "valid_loss"]
    return "".join(
        [
            chart("Validation loss", "valid_loss"),
            chart("Validation loss, by time", "valid_loss", "seconds"),
            *(chart(f"Validation {key.removeprefix('valid_')}", key, log=False) for key in scores),
            chart("Training loss", "loss"),
            chart("Gradient norm, before clipping", "grad_norm"),
            chart("Learning rate", "lr", log=False),
        ]
    )
