"""Export a language model as a transformers checkpoint."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from ... import ops
from ...backend import Array
from ...errors import InputError
from ...models import Model, ModelConfig, build_model
from ...ops.contract import require
from ...runs.trained import Trained
from ..families.family import Family
from ..families.gpt2 import GPT2
from ..families.llama import LLAMA, STARCODER2
from ..importing import read_checkpoint, read_settings
from .checking import compare, made_up_ids, made_up_lines, whole_pass
from .settings import greedy_settings, write_json
from .tokenizer_files import write_tokenizer

FAMILIES = GPT2, LLAMA, STARCODER2
_ALL_NEED: dict[str, list[Any]] = {"norm_position": ["pre"], "residual": [True], "ensemble": [1]}
_INSTEAD = "use --to onnx"


def write_checkpoint(trained: Trained, folder: Path) -> None:
    model, c = trained.model, trained.settings.model
    if model.encoder is not None:
        raise InputError(
            f"it has task={trained.settings.text.task}, and only a language model fits: {_INSTEAD}"
        )
    require(c.arch == "transformer", f"it has arch={c.arch}, and only transformer fits: {_INSTEAD}")
    family = _family(c)
    as_built = build_model(c, model.vocabulary).parameters().keys() == model.weights.keys()
    require(as_built, f"its layers are no longer those that its settings build: {_INSTEAD}")
    config = family.config(_spelt_out(trained)) | {"vocab_size": model.vocabulary.target}
    plain = build_model(read_settings(family, config).model, model.vocabulary)
    weights, tensors = _folded(model, plain), {}
    for name, source in family.tensors(plain).items():
        stored = name if name == "lm_head.weight" else family.prefix + name
        tensors[stored] = np.ascontiguousarray(source.join(weights))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    rules = greedy_settings(trained)
    ends = [rules["end"], *rules["other_ends"]]
    special = {"bos_token_id": rules["start"], "eos_token_id": ends if ends[1:] else ends[0]}
    write_json(folder / "config.json", config | special | {"torch_dtype": "float32"})
    banned = {"suppress_tokens": rules["unwritable"]} if rules["unwritable"] else {}
    write_json(folder / "generation_config.json", special | {"pad_token_id": ends[0]} | banned)
    (folder / "model.safetensors").chmod((folder / "config.json").stat().st_mode)  # it was private
    write_tokenizer(trained, folder)
    _check(trained, family, folder)


def _family(c: ModelConfig) -> Family:
    """The family that supports these settings. An error names the fewest changes needed."""

    def changes(family: Family) -> dict[str, Any]:
        needs = {**_ALL_NEED, **family.needs}
        found = {name: held[0] for name, held in needs.items() if getattr(c, name) not in held}
        if c.width % c.heads:
            found["heads"] = max(n for n in range(1, c.heads) if c.width % n == 0)
        if family is GPT2 and c.head_width and c.head_width * c.heads != c.width:
            found["head_width"] = None
        return found

    family = min(FAMILIES, key=lambda family: len(changes(family)))
    if needed := changes(family):
        have = " and ".join(f"{name}={getattr(c, name)}".lower() for name in needed)
        want = " ".join(f"--set {name}={value}".lower() for name, value in needed.items())
        raise InputError(f"it has {have}: train with {want} to get {family.title}, or {_INSTEAD}")
    return family


def _spelt_out(trained: Trained) -> Any:
    """The config with every size explicit. A scaled embedding is no longer the head's table."""
    c, text = trained.settings.model, trained.settings.text
    running_text = text.task == "lm" and not trained.translates
    longest = text.context if running_text else max(text.context, text.max_length + 1)
    return c.changed(
        kv_heads=c.kv_heads or c.heads,
        head_width=c.head_width or c.width // c.heads,
        ff_width=trained.model.weights["decoder.blocks.0.feed_forward.branch.up.weight"].shape[1],
        max_positions=c.position_limit or max(longest, 2),
        tie_embeddings=c.tie_embeddings and not c.scale_embeddings,
    )


def _folded(model: Model, plain: Model) -> dict[str, Array]:
    """The weights with which `plain`, a model of the family, computes what `model` does."""
    c = model.config
    ours = {name.replace(".linear.", "."): weight for name, weight in model.weights.items()}
    table = ours["decoder.embed.table"]
    ours.setdefault("decoder.head.table", table)
    if c.scale_embeddings:
        ours["decoder.embed.table"] = table * c.width**0.5
    if c.positions == "sinusoidal":
        places = np.arange(plain.config.max_positions)
        ours["decoder.positions.table"] = ops.sinusoids(places, c.width, table)
    folded = {}
    for name, parameter in plain.parameters().items():
        weight = ours.get(name.replace(".linear.", "."))
        if weight is None:  # a bias or a table of positions that the model does without
            weight = np.zeros(parameter.shape, np.float32)
        elif weight.shape != parameter.shape:  # keys or values that a group of heads shares
            by_head = weight.reshape(*weight.shape[:-1], c.kv_heads, -1)
            weight = by_head.repeat(c.heads // c.kv_heads, axis=-2).reshape(parameter.shape)
        folded[name] = weight
    return folded


def _check(trained: Trained, family: Family, folder: Path) -> None:
    _, codec, model = read_checkpoint(family, folder)
    ours, theirs = trained.codec.target, codec.target
    for line in made_up_lines(trained):
        wanted = ours.encode_all([trained.codec.cased(line)])[0]
        same = np.array_equal(theirs.encode_all([line])[0], wanted)
        require(same, f"its tokeniser would give other ids for {line!r}")
    ids = made_up_ids(model, model.vocabulary.target, 40)
    compare(whole_pass(model, None, ids), whole_pass(trained.model, None, ids))
