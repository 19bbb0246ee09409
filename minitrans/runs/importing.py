"""Import a GPT-2 checkpoint as a run folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ..errors import InputError
from ..layers import Tensors
from ..text.codec import Codec
from ..text.gpt2 import Gpt2Tokenizer, require_extra
from ..text.lines import read_lines, read_text
from .folder import RunFolder
from .settings import Settings
from .trained import Trained, load, model_for

_FILES = ["config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
_ASSUMED: dict[str, list[Any]] = {
    "model_type": ["gpt2"],
    "activation_function": ["gelu_new", "gelu_pytorch_tanh"],
    "layer_norm_epsilon": [1e-5],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "add_cross_attention": [False],
    "tie_word_embeddings": [True],
}


def import_gpt2(name_or_folder: str | Path, out: str | Path) -> Trained:
    """From a folder, or from a model's name on the Hugging Face hub."""
    folder = RunFolder(out)
    folder.refuse_if_taken()
    require_extra("tokenizers")
    source = (
        Path(name_or_folder) if Path(name_or_folder).is_dir() else _download(str(name_or_folder))
    )
    try:
        config = json.loads(read_text(source / "config.json"))
        settings, codec = _settings(config), Codec(_tokenizer(source))
        model = model_for(settings, codec)
        model.bind(np.empty(model.parameter_count(), np.float32))
        with safe_open(source / "model.safetensors", "np") as file:
            stored = {name.removeprefix("transformer."): name for name in file.keys()}  # noqa: SIM118
            if f"h.{settings.model.layers}.ln_1.weight" in stored:
                raise InputError("its weights have more layers than its config.json")
            for theirs, ours in counterparts(model.weights, settings.model.layers).items():
                tensor = file.get_tensor(stored[theirs])
                for view, part in zip(ours, np.split(tensor, len(ours), axis=-1), strict=True):
                    if view.shape != part.shape:
                        raise InputError(f"{theirs} has shape {tensor.shape}, which does not fit")
                    view[...] = part
    except (
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        FileNotFoundError,
        SafetensorError,
    ) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name_or_folder} cannot be read as GPT-2: {problem}") from None
    with folder.locked():
        folder.create(settings, codec, model)
    return load(out)


def counterparts(tensors: Tensors, layers: int) -> dict[str, list[Any]]:
    """For each of GPT-2's tensors, ours that lie side by side in it. It suits gradients too."""
    modules = {"ln_f": ["norm"]}
    for i in range(layers):
        attention, feed_forward = f"blocks.{i}.attention", f"blocks.{i}.feed_forward"
        modules |= {
            f"h.{i}.ln_1": [f"{attention}.norm"],
            f"h.{i}.attn.c_attn": [
                f"{attention}.branch.{part}" for part in ("query", "key", "value")
            ],
            f"h.{i}.attn.c_proj": [f"{attention}.branch.out"],
            f"h.{i}.ln_2": [f"{feed_forward}.norm"],
            f"h.{i}.mlp.c_fc": [f"{feed_forward}.branch.up"],
            f"h.{i}.mlp.c_proj": [f"{feed_forward}.branch.down"],
        }
    names = {"wte.weight": ["embed.table"], "wpe.weight": ["positions.table"]}
    for theirs, paths in modules.items():
        names[f"{theirs}.weight"] = [
            f"{p}.gain" if "ln_" in theirs else f"{p}.weight" for p in paths
        ]
        names[f"{theirs}.bias"] = [f"{p}.bias" for p in paths]
    return {theirs: [tensors[f"decoder.{name}"] for name in ours] for theirs, ours in names.items()}


def _download(name: str) -> Path:
    hub = require_extra("huggingface_hub")
    try:
        _settings(
            json.loads(read_text(hub.hf_hub_download(name, "config.json")))
        )  # before the weights
        return Path(hub.snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # the hub's client raises its own errors and those of its transport
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(f"{name} is neither a folder nor a GPT-2 on the hub: {reason}") from None


def _settings(config: dict[str, Any]) -> Settings:
    for name, allowed in _ASSUMED.items():
        if config.get(name, allowed[0]) not in allowed:
            raise InputError(f"its {name} is {config[name]}, and only {allowed[0]} is supported")
    shape = {"width": config["n_embd"], "layers": config["n_layer"], "heads": config["n_head"]}
    shape |= {"ff_width": config.get("n_inner"), "activation": "gelu", "scale_embeddings": False}
    length = dict.fromkeys(["max_positions", "context"], config["n_positions"])
    return Settings.from_flat(
        {"task": "lm", "target_tokens": "gpt2", "positions": "learned"} | shape | length
    )


def _tokenizer(source: Path) -> Gpt2Tokenizer:
    if (source / "tokenizer.json").exists():
        saved = json.loads(read_text(source / "tokenizer.json"))
        added = {token["content"]: token["id"] for token in saved.get("added_tokens", [])}
        vocabulary, merges = saved["model"]["vocab"] | added, saved["model"]["merges"]
    else:
        vocabulary = json.loads(read_text(source / "vocab.json"))
        merges = [
            line
            for line in read_lines(source / "merges.txt")
            if line and not line.startswith("#version")
        ]
    return Gpt2Tokenizer(
        vocabulary, [(a, b) for a, b in (m.split(" ") if isinstance(m, str) else m for m in merges)]
    )
