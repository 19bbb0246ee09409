"""The first view of `inspect`: what the model answered, and how sure it was."""

import numpy as np

from ... import ops
from ...backend import Array, Ids, to_host
from ...charts import text
from ...limits import MAX_BEAM
from ...models import NAT
from ...models.nat import fill_slots
from ...ops.ctc import best_path
from ...runs.trained import Trained
from .example import Example
from .page import View, label, section, table, visible
from .svg import colour_scale

_OTHERS = 3  # tokens to show beside each one of the output
_LABELS = 10  # to show, of many
_SYMBOLS = {
    "</s>": "ends a text",
    "<s>": "starts a text",
    "<unk>": "stands for a token that the model does not know",
    "␣": "is a space",
    "↵": "is a line break",
    "◌": "carries an accent or vowel sign that is a token of its own",
    "·": "is an empty position",
}


def output_view(trained: Trained, example: Example, logits: Array) -> View:
    """`logits` are the model's for the example's batch."""
    asked = "Source" if example.batch.source is not None else "Prompt"
    lines = {asked: example.source, "Model output": example.output, "Given target": example.given}
    body = "".join(
        f"<p>{name}: <b><bdi>{text(line)}</bdi></b></p>"
        for name, line in lines.items()
        if line is not None
    )
    body += f"<p>{text(example.warning)}</p>"
    if trained.labels and trained.settings.text.task != "tags":
        note = "The likeliest labels, each with its probability among all the labels."
        return section("Output", note, body + _labels(trained, example))
    ids, chances = example.continuation or _written(example, logits)
    whose = "model's output" if example.given is None else "given target"
    note = f"Each token of the {whose} has its probability and, below it, the likeliest others."
    tokens = (_token(example, t, own, chances[t]) for t, own in enumerate(ids))
    return section("Output", note, body + "".join(tokens) + colour_scale("doubt"))


def glossary(tokens: list[str]) -> str:
    """Sentences about the special symbols among these tokens."""
    shown = "".join(map(visible, tokens))
    return " ".join(f"{sign} {meaning}." for sign, meaning in _SYMBOLS.items() if sign in shown)


def _labels(trained: Trained, example: Example) -> str:
    (ranked,) = trained.hypotheses([example.source], n_best=min(len(trained.labels), MAX_BEAM))
    given = (example.given or "").strip()
    rows = (
        [text(found.text) + (" (given)" if found.text == given else ""), f"{found.probability:.2f}"]
        for rank, found in enumerate(ranked)
        if rank < _LABELS or found.text == given
    )
    return table("ruled", ["probability"], rows)


def _written(example: Example, logits: Array) -> tuple[Ids, Array]:
    """The output's ids, and the (ids, vocabulary) probabilities at each."""
    model, batch, chances = example.model, example.batch, to_host(ops.softmax(logits))
    if isinstance(model, NAT):  # it has an output for each slot, so the text is spread over them
        source, target = batch.pair()
        slots = model.slots(source.packing, target)
        if model.config.nat_method == "ctc":
            return best_path(ops.log_softmax(logits), slots, target.unended()), chances
        return fill_slots(slots, target), chances
    prompt = 0 if batch.weights is None else np.count_nonzero(batch.weights == 0)
    return batch.targets[prompt:], chances[prompt:]


def _token(example: Example, position: int, own: int, chances: Array) -> str:
    likeliest = np.argsort(-chances, kind="stable")[: _OTHERS + 1]
    ids = np.array([own, *likeliest[likeliest != own][:_OTHERS]])
    name, *others = map(label, example.output_names(ids))
    word = f"<bdi>{label(example.pooled[position])}</bdi>/" if example.pooled else ""
    top = f"<div><b>{word}{name}</b><small>{chances[own]:.2f}</small></div>"
    below = "".join(
        f"<small>{other}</small><small>{p:.2f}</small>"
        for other, p in zip(others, chances[ids[1:]], strict=True)
    )
    return f'<div class="token" style="--doubt:{1 - chances[own]:.2f}">{top}{below}</div>'
