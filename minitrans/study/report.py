"""`inspect`: what a trained model does with one sentence, as a page that needs nothing else."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import ops
from ..backend import Array, Ids, to_host
from ..decoding.translate import too_long
from ..errors import InputError
from ..layers import PostNormResidual, PreNormResidual, Run, SelfAttention
from ..models import NAT, ByteNet
from ..packing import Batch, Sequences
from ..runs.trained import Trained
from ..text.tokenizers import Tokenizer
from ..workers import Workers
from .fields import receptive_field
from .svg import heat_map, label, line_chart, text
from .tracing import Trace, saliency, trace

MAX_TOKENS = 256  # a side; saliency takes a backward pass for each

_STYLE = """<style>
.minitrans { font: 15px/1.45 system-ui, sans-serif; max-width: 76em; margin: auto; padding: 0 1em }
.minitrans h2 { font-size: 1.15em; margin: 1.6em 0 .2em }
.minitrans p { margin: .2em 0 .7em; white-space: pre-wrap; overflow-wrap: anywhere }
.minitrans figure { display: inline-block; vertical-align: top; margin: .3em 1.2em .6em 0;
  max-width: 100%; overflow-x: auto }
.minitrans figcaption, .minitrans small { font-size: .85em; opacity: .8 }
.minitrans summary { cursor: pointer }
.minitrans .token { display: inline-block; text-align: center; margin: 2px; padding: 2px 6px;
  border: 1px solid #8885; border-radius: 4px }
.minitrans .token small { display: block }
</style>"""


@dataclass(frozen=True)
class View:
    """A piece of the page. A notebook shows it as it is."""

    markup: str

    def _repr_html_(self) -> str:
        return f'{_STYLE}<div class="minitrans">{self.markup}</div>'

    def __repr__(self) -> str:
        return f"<a view of {len(self.markup):,} characters: save it, or show it in a notebook>"

    def save(self, path: str | Path) -> None:
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        page = f"<!doctype html>{head}<title>minitrans</title>{self._repr_html_()}\n"
        Path(path).write_text(page, encoding="utf-8")


@dataclass(frozen=True, repr=False)
class Report(View):
    views: dict[str, View]  # translation, saliency, attention, receptive_field, gradients, training


def inspect(trained: Trained, source: str, target: str | None = None) -> Report:
    """Look at the model's own output for `source`, or at how it scores `target`."""
    if not source.strip():
        raise InputError("the sentence to inspect is empty")
    with Workers(1):
        batch, shown = _example(trained, source, target)
        model, record = trained.model, trace(trained.model, batch)
        logits = model(batch, Run())[0]
        ids = to_host(logits.argmax(axis=1)) if isinstance(model, NAT) else batch.targets
        chances = np.exp(-to_host(ops.cross_entropy(logits, ids)))
        influence = saliency(model, batch)
    tokenizer, extra = (
        trained.codec.target,
        trained.codec.unknown_words(source) if trained.codec.copy else [],
    )
    outputs, inputs = _labels(tokenizer, ids, extra), _labels(tokenizer, batch.inputs.ids, extra)
    if isinstance(model, NAT):
        inputs = outputs = ["·" if i == 0 else piece for i, piece in zip(ids, outputs, strict=True)]
    sources = inputs
    if batch.source is not None and trained.codec.source is not None:
        sources = _labels(trained.codec.source, batch.source.ids, extra)
        sources += ["·"] * (influence.shape[1] - len(sources))  # ByteNet's padding

    relative = influence / np.maximum(influence.max(axis=1, keepdims=True), 1e-30)
    sections = {
        "translation": (
            "Output",
            "Each token with its probability.",
            _tokens(source, shown, outputs, chances),
        ),
        "saliency": (
            "Gradient saliency",
            "How much each output (row) depends on each input (column): the norm of the gradient "
            "of its log-probability at that input's embedding, over the row's largest.",
            heat_map("", relative, outputs, sources),
        ),
        "attention": (
            "Attention",
            "Rows are queries and columns are keys. A decoder's row is named by what it predicts.",
            "".join(_attention(record, sources, inputs, outputs)),
        ),
        "receptive_field": (
            "Receptive field",
            "The positions at each depth that reach one output.",
            "".join(_fields(trained, sources, inputs)),
        ),
        "gradients": (
            "Gradient norms by depth",
            "Of this sentence's loss a token.",
            _depths(record),
        ),
        "training": ("Training", "", _curves(trained.folder.metrics())),
    }
    views = {
        name: View(f"<h2>{title}</h2><p><small>{note}</small></p>{body}")
        for name, (title, note, body) in sections.items()
        if body
    }
    heading = f"<h1>{text(trained.folder.path.resolve().name)}</h1>"
    heading += f"<p>{model.config.arch}, {model.parameter_count():,} weights</p>"
    return Report(heading + "".join(view.markup for view in views.values()), views)


def _example(trained: Trained, source: str, target: str | None) -> tuple[Batch, str]:
    codec = trained.codec
    _refuse_long("the sentence", len((codec.source or codec.target).encode(source)))
    if codec.source is None:
        target = trained.generate(source, 12, temperature=0) if target is None else target
        batch = trained.batch([source + target])
    elif target is None:
        best = trained.hypotheses([source])[0][0]
        written = Sequences.of([best.ids]).ended(codec.target.end)
        batch, target = (
            Batch.of_pairs(codec.sources([source]), written, codec.target.start),
            best.text,
        )
    else:
        batch = trained.batch([(source, target)])
    _refuse_long("the output", len(batch.targets) - 1)
    return batch, target


def _refuse_long(what: str, tokens: int) -> None:
    if tokens > MAX_TOKENS:
        raise too_long(f"{what} to inspect", tokens, MAX_TOKENS)


def _labels(tokenizer: Tokenizer, ids: Ids, extra: Sequence[str]) -> list[str]:
    size = tokenizer.size
    return [
        tokenizer.pieces([i])[0] if i < size else tokenizer.decode_with([i], extra)
        for i in ids.tolist()
    ]


def _tokens(source: str, output: str, pieces: list[str], chances: Array) -> str:
    tokens = (
        f'<span class="token" style="background:rgba(217,102,11,{0.7 * (1 - p):.2f})">'
        f"{label(piece)}<small>{p:.2f}</small></span>"
        for piece, p in zip(pieces, chances, strict=True)
    )
    return f"<p>{text(source)}\n→ <b>{text(output)}</b></p>{''.join(tokens)}"


def _attention(
    record: Trace, sources: list[str], inputs: list[str], outputs: list[str]
) -> Iterator[str]:
    layers = {path: call for path, call in record.items() if call.weights is not None}
    crossing = [p for p, call in layers.items() if not isinstance(call.layer, SelfAttention)]
    for path, call in layers.items():
        rows = sources if path.startswith("encoder") else outputs
        columns = sources if path in crossing or path.startswith("encoder") else inputs
        maps = (heat_map(f"head {h}", a, rows, columns) for h, a in enumerate(call.weights[0]))
        shown = " open" * (path in (crossing or list(layers)[:1]))
        name = text(path.removesuffix(".branch"))
        yield f"<details{shown}><summary>{name}</summary>{''.join(maps)}</details>"


def _fields(trained: Trained, sources: list[str], inputs: list[str]) -> Iterator[str]:
    model = trained.model
    for name, stack, tokens in (
        ("encoder", model.encoder, sources),
        ("decoder", model.decoder, inputs),
    ):
        field = receptive_field(stack or [])
        if (isinstance(model, ByteNet) or name == "encoder") and field.size > 1:
            position = len(tokens) // 2 if name == "encoder" else len(tokens) - 1
            levels = field.levels(position, len(tokens))
            kept = [0] + [i + 1 for i, window in enumerate(field.windows) if window.reach]
            names = ["input", *(f"dilation\xa0{field.windows[i - 1].dilation}" for i in kept[1:])]
            grid = np.array([np.isin(np.arange(len(tokens)), levels[i]) for i in kept], float)
            caption = f"The {name} spans {field.size} positions. This is output {position}."
            yield heat_map(caption, grid, names, tokens)


def _depths(record: Trace) -> str:
    flowing: dict[str, list[tuple[float, float]]] = {}
    weights: dict[str, list[tuple[float, float]]] = {}
    for path, call in record.items():
        if isinstance(call.layer, PreNormResidual | PostNormResidual) and call.dinput is not None:
            stack = path.split(".")[0]
            own = (g for name, g in record.grads.items() if name.startswith(f"{path}."))
            depth = len(flowing.setdefault(stack, []))
            flowing[stack].append((depth, float(np.linalg.norm(call.dinput))))
            weights.setdefault(stack, []).append((depth, math.hypot(*map(np.linalg.norm, own))))
    charts = {"At each residual branch's input": flowing, "Of each branch's weights": weights}
    return "".join(line_chart(title, "depth", lines, log=True) for title, lines in charts.items())


def _curves(records: list[dict[str, float]]) -> str:
    def line(name: str) -> list[tuple[float, float]]:
        return [(record["step"], record[name]) for record in records if name in record]

    losses = {"training": line("loss"), "validation": line("valid_loss")}
    return (
        line_chart(
            "Loss a token. Training's includes smoothing and dropout.", "step", losses, log=True
        )
        + line_chart(
            "Gradient norm, before clipping", "step", {"norm": line("grad_norm")}, log=True
        )
        + line_chart("Learning rate", "step", {"lr": line("lr")})
    )
