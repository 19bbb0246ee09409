"""Import a transformers checkpoint, from a folder or the Hugging Face hub, as a run folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from ..backend import Array, aligned_empty
from ..errors import InputError, notice, require_extra
from ..models import Model, Vocabulary, build_model
from ..ops.contract import require
from ..runs.folder import RunFolder
from ..runs.settings import Settings
from ..runs.trained import Trained, model_for
from ..text.classes import ClassCodec, Listed
from ..text.codec import Codec
from ..text.imported import read_json, read_tokenizer
from .families.bert import BERT, DISTILBERT
from .families.family import Family
from .families.gpt2 import GPT2
from .families.llama import LLAMA

_FILES = ["*.json", "model*.safetensors", "merges.txt", "vocab.txt", "chat_template.jinja"]
# Constants that old files hold.
_NOT_WEIGHTS = ".attn.bias", ".attn.masked_bias", ".inv_freq", ".position_ids"
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # in a norm of the first BERTs
_SEGMENTS = "embeddings.token_type_embeddings.weight"
_ENCODER_PARTS = "embeddings.", "encoder.", "transformer."  # all else is a head, for another task
_HEAD = "lm_head.weight"

Stored = dict[str, tuple[Path, str]]  # each tensor's file and its name there, by its short name


def import_gpt2(name_or_folder: str | Path, out: str | Path) -> Trained:
    """A GPT-2 checkpoint, from a folder or by its name on the Hugging Face hub."""
    return _import(GPT2, name_or_folder, out)


def import_llama(name_or_folder: str | Path, out: str | Path) -> Trained:
    """A Llama-style checkpoint, from a folder or by its name on the Hugging Face hub."""
    return _import(LLAMA, name_or_folder, out)


def import_bert(name_or_folder: str | Path, out: str | Path) -> Trained:
    """A BERT or DistilBERT encoder, from a folder or the Hugging Face hub. `train` adds a head."""
    return _import(BERT, name_or_folder, out)


def _import(family: Family, name: str | Path, out: str | Path) -> Trained:
    folder = RunFolder(out)
    folder.refuse_if_taken()
    settings, codec, model = read_checkpoint(family, name)
    with folder.locked():
        folder.create(settings, codec, model)
    return Trained(model, codec, settings, folder)


def read_checkpoint(family: Family, name: str | Path) -> tuple[Settings, Codec, Model]:
    require_extra("tokenizers", "import")
    require_extra("ml_dtypes", "import")  # it teaches NumPy bfloat16
    try:
        source = Path(name) if Path(name).is_dir() else _download(family, str(name))
        config = read_json(source / "config.json")
        family = _member(family, config)
        settings = read_settings(family, config)
        stored = _stored(family, source)
        if _has_own_head(family, stored):
            settings = settings.changed(tie_embeddings=False)
        tokenizer = read_tokenizer(source, config)
        codec = ClassCodec(Listed([]), tokenizer) if family.stack == "encoder" else Codec(tokenizer)
        model = model_for(settings, codec)
        model.bind(aligned_empty((model.parameter_count(),)))
        (_read_encoder if family.stack == "encoder" else _read_weights)(family, stored, model)
    except MemoryError:
        raise
    except Exception as error:  # the libraries that read these files raise plain Exceptions
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        reason = f"it lacks {reason}" if isinstance(error, KeyError) else reason
        raise InputError(f"{name} cannot be read as {family.title}: {reason}") from None
    return settings, codec, model


def _member(family: Family, config: Mapping[str, Any]) -> Family:
    return DISTILBERT if family is BERT and config.get("model_type") == "distilbert" else family


def read_settings(family: Family, config: Mapping[str, Any]) -> Settings:
    return Settings.from_flat({"task": "lm", "target_tokens": "imported"} | family.read(config))


def _download(family: Family, name: str) -> Path:
    """Check the config first, so that an unsupported model's weights are never downloaded."""
    hub = require_extra("huggingface_hub", "import")
    try:
        config = read_json(Path(hub.hf_hub_download(name, "config.json")))
    except Exception as error:  # the hub's client raises its own errors and those of its transport
        raise InputError(f"it is not a folder, and the hub says: {str(error).strip()}") from None
    size = config["vocab_size"]
    vocabulary = Vocabulary(1, size) if family.stack == "encoder" else Vocabulary(size)
    build_model(read_settings(_member(family, config), config).model, vocabulary).parameter_count()
    return Path(hub.snapshot_download(name, allow_patterns=_FILES, ignore_patterns="*/*"))


def _stored(family: Family, source: Path) -> Stored:
    index = read_json(source / "model.safetensors.index.json", {})
    stored: Stored = {}
    for shard in sorted(set(index.get("weight_map", {"": "model.safetensors"}).values())):
        path = source / Path(shard).name
        require(path.is_file(), f"it has no {path.name}")
        with safe_open(path, "np") as file:
            for key in list(file.keys()):
                module, dot, kind = key.removeprefix(family.prefix).rpartition(".")
                stored[module + dot + _OLD_NAMES.get(kind, kind)] = path, key
    return stored


def _tensor(path: Path, key: str) -> Array:
    with safe_open(path, "np") as file:  # afresh, so that the pages read do not add up
        return file.get_tensor(key)


def _has_own_head(family: Family, stored: Stored) -> bool:
    """As in transformers, a head that is not the embedding is kept, whatever config.json says."""
    head, table = stored.get(_HEAD), stored.get(f"{family.modules['embed']}.weight")
    return bool(head and table and not np.array_equal(_tensor(*head), _tensor(*table)))


def _read_encoder(family: Family, stored: Stored, model: Model) -> None:
    """Every text is BERT's first segment, so add that segment's embedding to the positions."""
    own = {name: place for name, place in stored.items() if name.startswith(_ENCODER_PARTS)}
    if any(name.startswith("classifier.") for name in stored):
        notice("its classifier is left out: train gives the encoder a head of its own")
    segments = own.pop(_SEGMENTS) if family is BERT else None
    _read_weights(family, own, model)
    if segments:
        model.weights["encoder.positions.table"][...] += _tensor(*segments)[0].astype(np.float32)
    model.draw(0, [name for name in model.weights if name.startswith("decoder.")])


def _read_weights(family: Family, stored: Stored, model: Model) -> None:
    wanted = family.tensors(model)
    for name, (path, key) in stored.items():
        if name.endswith(_NOT_WEIGHTS) or (name == _HEAD and name not in wanted):
            continue
        require(name in wanted, f"it has {key}, which its config.json does not describe")
        tensor = _tensor(path, key)
        real = tensor.dtype.name.startswith(("float", "bfloat")) and tensor.itemsize > 1
        require(real, f"{key} is {tensor.dtype}: quantised weights are not supported")
        for ours, part in wanted.pop(name).split(tensor).items():
            weight = model.weights[ours]
            require(weight.shape == part.shape, f"{key} of shape {tensor.shape} does not fit")
            weight[...] = part
            require(np.isfinite(weight).all(), f"{key} is not finite")
    for name in wanted:
        raise KeyError(name)
