"""The run folder. Every file is replaced whole or not at all, and none holds a pickle."""

import zlib
from dataclasses import asdict, dataclass

from ..catalog import config_for
from ..config import OWN
from ..errors import InputError
from ..models import ARCHITECTURES, Model
from ..text.codec import Codec
from ..text.imported import ImportedTokenizer
from ..text.reading import Reading
from ..text.tokenizers import OWN_KINDS, Tokenizer, load_tokenizer
from ..training.store import Store
from .settings import Settings


@dataclass(frozen=True)
class Usage:
    """What a run has found out about its data, for the commands that follow."""

    reading: Reading | None = None  # its columns, header and encoding
    labels: tuple[str, ...] = ()  # the targets, if they are a closed set
    prompted: bool = False  # whether a language model learnt pairs, as prompts and answers
    inherited_ids: tuple[int, ...] = ()  # how many target and source ids the starting run had


@dataclass(frozen=True)
class Manifest:
    settings: Settings
    data: str  # a hash of the training and validation text
    tokenizers: dict[str, int]  # the CRC-32 of each file; with a source of its own, there are two
    usage: Usage


class RunFolder(Store):
    def create(
        self,
        settings: Settings,
        codec: Codec,
        model: Model,
        data: str = "",
        usage: Usage | None = None,
    ) -> None:
        files = {"target.tokenizer": codec.target.to_bytes()}
        if codec.source is not None and codec.source is not codec.target:
            files["source.tokenizer"] = codec.source.to_bytes()
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        self.begin(model, asdict(Manifest(settings, data, checksums, usage or Usage())), files)

    def has_own_model(self) -> bool:
        return str(self.saved_settings().get("arch")).startswith(OWN)

    def manifest(self, model: type[Model] | None = None) -> Manifest:
        """`model` is the user's class. The folder holds its name, and never imports it."""
        flat = self.saved_settings()
        if "batch_size" in flat and "arch" not in flat:
            raise InputError(
                f"{self.path} holds a run of fit: build the model, and call minitrans.load_weights"
            )
        arch = str(flat.get("arch"))
        wanted = config_for(model).arch if model or arch.startswith(OWN) else arch
        if arch.startswith(OWN) and wanted != arch:
            name = arch.removeprefix(OWN)
            raise InputError(
                f"{self.path} holds a model of your class {name}: "
                f"pass --model FILE.py:{name}, or model={name} in Python"
            )
        if model and wanted != arch and not issubclass(model, ARCHITECTURES.get(arch, ())):
            raise InputError(f"{self.path} holds a {arch}, which {model.__name__} does not extend")
        for name in flat.keys() - Settings.from_flat({"model": model}).flat().keys():
            if model:
                raise InputError(f"{self.path} has a setting {name}, which {model.__name__} lacks")
        with self.saved() as saved:
            settings = Settings.from_flat(flat | {"model": model, "arch": wanted})
            usage = asdict(Usage()) if saved["format"] == 1 else saved["usage"]
            reading = usage["reading"] and Reading.from_json(usage["reading"])
            inherited = tuple(map(int, usage.get("inherited_ids", ())))
            labels = tuple(map(str, usage["labels"]))
            usage = Usage(reading, labels, bool(usage["prompted"]), inherited)
            return Manifest(settings, saved["data"], dict(saved["tokenizers"]), usage)

    def codec(self, manifest: Manifest) -> Codec:
        def read(name: str, kind: str) -> Tokenizer:
            path = self.path / name
            if not path.is_file() or zlib.crc32(path.read_bytes()) != manifest.tokenizers.get(name):
                raise InputError(f"{path} is missing, damaged or from another run")
            data = path.read_bytes()
            return (
                load_tokenizer(kind, data)
                if kind in OWN_KINDS
                else ImportedTokenizer.from_bytes(data)
            )

        text = manifest.settings.text
        target = read("target.tokenizer", text.target_tokens)
        if "source.tokenizer" in manifest.tokenizers:
            return Codec(target, read("source.tokenizer", text.source_tokens))
        return Codec(
            target, target if text.task == "translate" else None, manifest.settings.model.copy
        )
