"""Trace one example, and make the page of it."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from ....backend import Array, to_host
from ....charts import printable
from ....errors import InputError
from ....layers import Layer, Memory, Run
from ....models import Model
from ....packing import Batch
from ....runs.trained import Trained, load
from ...tracing import Trace
from ..example import Example, from_run, refuse_long
from ..page import View, assets, document
from .content import content
from .formulas import SAMPLE, Axis
from .loss import loss_parts
from .outline import closed_blocks, outline
from .scene import Scene, Side
from .steps import PageStep, Part
from .tiny import tiny_example

MAX_TOKENS = 128  # a side
MAX_BYTES = 10_000_000
_MAX_DOUBLED = 20_000_000  # a model of more weights is traced as it is, and not in float64


@dataclass(frozen=True, repr=False)
class Explanation(View):
    """A page that needs nothing else. A notebook shows it as a cell's result."""

    steps: list[PageStep]

    @property
    def html(self) -> str:
        return document(self.title, self.markup)

    def __repr__(self) -> str:
        return f"<an explanation in {len(self.steps)} steps: save it, or show it in a notebook>"

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" allowfullscreen style="width:100%;height:720px;border:0"'
        return f'<iframe title="minitrans explain" {frame} srcdoc="{escape(self.html)}"></iframe>'


def explain(
    subject: Trained | str | Path | Layer | None = None,
    source: Any = None,
    target: Any = None,
    *,
    block: int | None = None,
    head: int = 0,
    model: type[Model] | None = None,
    settings: Mapping[str, Any] | None = None,
    memory: Memory | None = None,
) -> Explanation:
    """Step through a forward and a backward pass, with every number.

    explain()                           a tiny built-in model, which `settings` or `model` change
    explain(trained, source, target)    a run; without a target, its own output
    explain(a_model, batch)             a model, and a `Batch` of one sequence
    explain(layer, x, dy)               any layer; without dy, a random one

    One `block` of each stack is opened, by default the last, and one `head` of its attention.
    """
    if subject is None:
        return _of_example(
            tiny_example(source, target, model, settings or {}, MAX_TOKENS), block, head
        )
    if settings:
        raise InputError(f"{', '.join(settings)}: settings are for the built-in model only")
    if isinstance(subject, str | Path):
        subject = load(subject, model=model)
    if isinstance(subject, Trained):
        if source is None:
            raise InputError("give the sentence to explain, with --source")
        return _of_example(from_run(subject, source, target, MAX_TOKENS), block, head)
    if isinstance(subject, Model) and isinstance(source, Batch):
        return _of_example(_numbered(subject, source), block, head)
    if not isinstance(subject, Layer) or source is None or isinstance(source, str):
        raise InputError(
            "explain takes a run and a sentence, a model and a Batch, or a layer and x"
        )
    return _of_layer(subject, source, target, memory, block, head)


def _numbered(model: Model, batch: Batch) -> Example:
    """Without a tokeniser, a token's name is its id."""
    if len(batch) != 1:
        raise InputError(f"explain shows one sequence, not {len(batch)}: give batch.shard(0, 1)")
    for side in filter(None, (batch.source, batch.inputs)):
        refuse_long("the sequence", len(side.ids) - 1, MAX_TOKENS)

    def names(ids: Array) -> list[str]:
        return [f"#{i}" for i in ids]

    return Example(model, batch, type(model).__name__, "", "", names, names)


def _ready(layer: Any) -> Any:
    """On the host, and in float64 unless it is large. A layer without weights draws some."""
    if any(parameter.value is None for parameter in layer.parameters().values()):
        return copy.deepcopy(layer).initialize(0, np.float64)
    if layer.parameter_count() <= _MAX_DOUBLED:
        return layer.copy(np.float64, "cpu")
    on_host = isinstance(getattr(getattr(layer, "weights", None), "flat", None), np.ndarray)
    return layer if on_host else layer.copy(device="cpu")


def _of_example(example: Example, block: int | None, head: int) -> Explanation:
    model, batch = _ready(example.member), example.batch
    closed = closed_blocks(model, block)
    calls = Trace(closed, detailed=True)
    objective = model.objective()
    loss, backward = objective(model, batch, Run(model.zero_grads(), trace=calls))
    backward(1 / batch.scored)
    mean_loss = float(loss) / batch.scored

    last = [call for call in calls.outermost if call.layer in (model, model.decoder)][-1]
    logits = last.output
    tokens = [f"slot\xa0{t}" for t in range(len(logits))] if example.in_slots else example.inputs
    ids = np.concatenate([batch.inputs.ids, batch.targets, logits.argmax(axis=1)])
    target = Side(Axis.of_tokens(tokens), example.target_names, ids)
    scene = Scene(model, head, closed, None, target)
    scene.axes["target"] = target.tokens
    scene.axes["output"] = Axis.of_tokens(example.target_names(batch.targets))
    if batch.source is not None:
        ngrams = getattr(model.config, "body", "") == "ngrams"
        scene.axes["source"] = rows = Axis.of_tokens(example.sources, SAMPLE if ngrams else None)
        read = model.unfold(batch.source).ids[list(rows.shown)]
        scene.source = Side(rows, example.source_names, read)
    for call in last.walk():
        if call.name == "head" or np.array_equal(call.output, logits):
            scene.columns[call, "outputs"] = target.vocabulary(call.output.shape[-1])
        for name, labels in getattr(type(call.layer), "column_names", {}).items():
            for inner in call.child(name).walk():
                scene.columns[inner, "outputs"] = Axis.of_tokens(list(labels))

    parts = outline(calls.outermost, scene) + loss_parts(last, scene, objective, batch, mean_loss)
    facts = [
        example.warning,
        example.note,
        f"{model.parameter_count():,} weights",
        f"loss {mean_loss:.3f}",
    ]
    sentence = [example.source, example.output]
    if example.given is not None:
        sentence[1] = example.given
        facts.insert(0, f"the target is given; the model's own output is “{example.output}”")
    return _page(parts, example.title, list(filter(None, sentence)), filter(None, facts))


def _of_layer(
    layer: Layer, x: Array, dy: Array, memory: Memory | None, block: int | None, head: int
) -> Explanation:
    layer = _ready(layer)
    dtype = layer.weights.flat.dtype
    x = np.asarray(x if isinstance(x, list) else to_host(x))
    x = x.astype(dtype) if x.dtype.kind == "f" else x
    if memory is not None:
        memory = Memory(to_host(memory.states).astype(dtype), memory.packing, memory.ids)
    closed = set() if block is None else closed_blocks(layer, block)
    calls = Trace(closed, detailed=True)
    y, backward = layer(x, Run(layer.zero_grads(), None, memory, trace=calls))
    dy = np.random.default_rng(0).standard_normal(np.shape(y)) if dy is None else np.array(dy)
    if np.shape(dy) != np.shape(y):
        raise InputError(f"dy has shape {np.shape(dy)}, but the output has {np.shape(y)}")
    backward(np.asarray(dy, dtype))
    parts = outline(calls.outermost, Scene(layer, head, closed))
    return _page(parts, type(layer).__name__, [], [f"{layer.parameter_count():,} weights"])


def _page(parts: list[Part], title: str, sentence: list[str], facts: Iterable[str]) -> Explanation:
    heading = {"sentence": list(map(printable, sentence)), "facts": printable(" · ".join(facts))}
    steps, data = content(Part("", "plain", inside=parts), title=title, **heading)
    if not steps:
        raise InputError("this layer does nothing outside training, so there is no step to show")
    scripts = assets("dom.js", "grids.js", "sums.js", "cone.js", "diagram.js", "explain.js")
    html = (
        f"<style>{assets('colours.css', 'explain.css')}</style>{assets('explain.html')}"
        f'<script type="application/json" id="content">{data}</script>'
        f"<script>{scripts}</script>"
    )
    if len(html) > MAX_BYTES:
        raise InputError(
            f"the page would take {len(html) / 1e6:.0f} MB, and the limit is 10: "
            "give a shorter input, or choose one block"
        )
    return Explanation(html, steps, title=f"{title} explained")
