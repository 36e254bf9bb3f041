"""An encoder as data: a timm architecture, its weights and its channels. Saved as safetensors and JSON."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from phenoatlas.errors import InputError, check_installed, listing

FORMAT_VERSION, WEIGHTS, CARD = 1, "model.safetensors", "model.json"
# timm has keywords that would open files, so a saved model may set only these.
OPTIONS = ("img_size", "patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio", "global_pool", "dynamic_img_size")


@dataclass(frozen=True, eq=False)
class Encoder:
    """`name` is what `--model` called it. If `separate`, the network takes one channel, and sees each in turn."""

    name: str
    architecture: str
    channels: tuple[str, ...]
    weights: Mapping[str, np.ndarray] = field(repr=False)
    crop: int = 224
    separate: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    saved: bool = False

    @property
    def card(self) -> dict[str, Any]:
        described = ("architecture", "channels", "crop", "separate", "options")
        return {"format_version": FORMAT_VERSION} | {name: getattr(self, name) for name in described}

    @cached_property
    def digest(self) -> str:
        """The same for two encoders only if they give the same features."""
        digest = hashlib.sha256(json.dumps(self.card, sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()

    def feature_names(self, count: int) -> tuple[str, ...]:
        """A channel comes fourth, as in CellProfiler's names, so that a query can say which ones drive a match."""
        stem = re.sub(r"[\W_]", "", self.architecture)
        endings = [f"_{channel}" for channel in self.channels] if self.separate else [""]
        return tuple(f"{stem}_emb_{i:03d}{ending}" for ending in endings for i in range(count // len(endings)))

    def skeleton(self) -> Any:
        """The PyTorch network, without its classifier and without the weights."""
        check_installed(f"The model {self.name}", "images", ["torch", "timm"])
        import timm

        inputs = 1 if self.separate else len(self.channels)
        return timm.create_model(self.architecture, in_chans=inputs, num_classes=0, **self.options).eval()

    def check(self) -> None:
        """Refuse a description that its weights do not fit."""
        check_installed(f"The model {self.name}", "images", ["torch", "timm"])
        import timm
        import torch

        names = [name.lower() for name in self.channels if isinstance(name, str) and name]
        if not names or len(set(names)) < len(self.channels):
            raise InputError(f"{self.name}: a model needs channels with different names, not {list(self.channels)}.")
        if not timm.is_model(self.architecture) or not isinstance(self.crop, int) or not 32 <= self.crop <= 2048:
            raise InputError(f"{self.name}: it needs a timm architecture and a crop of 32 to 2,048 pixels.")
        if unknown := set(self.options) - set(OPTIONS):
            raise InputError(f"{self.name}: its options may be {listing(OPTIONS)}, not {listing(sorted(unknown))}.")
        with torch.device("meta"):
            wanted = {name: tuple(value.shape) for name, value in self.skeleton().state_dict().items()}
        given = {name: value.shape for name, value in self.weights.items()}
        if misfits := sorted({name for name, _ in wanted.items() ^ given.items()}):
            raise InputError(
                f"{self.name}: its weights do not fit a {self.architecture} without a classifier, for the channels "
                f"{listing(self.channels)}. See {listing(misfits, 3)}."
            )
        if not all(np.isfinite(value).all() for value in self.weights.values()):
            raise InputError(f"{self.name}: some of its weights are NaN or infinite.")

    def write(self, folder: Path, about: Mapping[str, Any] | None = None) -> None:
        from safetensors.numpy import save

        (folder / WEIGHTS).write_bytes(save(dict(self.weights)))
        (folder / CARD).write_text(json.dumps(self.card | {"about": about or {}}, indent=1), encoding="utf-8")


def weights_of(network: Any) -> dict[str, np.ndarray]:
    values = {name: value.detach().cpu() for name, value in network.state_dict().items()}
    return {name: (v.float() if v.is_floating_point() else v).numpy().copy() for name, v in values.items()}


def save_model(
    network: Any,
    out: str | os.PathLike[str],
    *,
    architecture: str,
    channels: Sequence[str],
    crop: int = 224,
    separate: bool = False,
    options: Mapping[str, Any] | None = None,
    about: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a folder that `--model` takes.

    Parameters
    ----------
    network
        Made by `timm.create_model(architecture, in_chans=..., num_classes=0, **options)`.
    channels
        In the order of the network's inputs. With `separate`, it has one input and sees each of them in turn.
    about
        Anything to record, such as how it was trained.
    """
    folder = Path(out).expanduser()
    encoder = Encoder(str(folder), architecture, tuple(channels), weights_of(network), crop, separate, options or {})
    encoder.check()
    if (folder / CARD).is_file() and not overwrite:
        raise InputError(f"{folder} already holds a model. Choose another name, or replace it with --overwrite.")
    if not (folder / CARD).is_file() and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not a model, so it is left alone. Choose another name.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as draft:
        encoder.write(Path(draft), about)
        for name in (WEIGHTS, CARD):
            shutil.move(Path(draft, name), folder / name)
    return folder


def read_model(folder: Path) -> Encoder:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    if not (folder / CARD).is_file():
        raise InputError(f"{folder} is not a saved model: it has no {CARD}.")
    try:
        card = json.loads((folder / CARD).read_bytes())
        if card["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} is a model from a newer phenoatlas. Upgrade to use it.")
        settings = {name: card[name] for name in ("architecture", "crop", "separate", "options")}
        weights = load_file(folder / WEIGHTS)
        encoder = Encoder(str(folder), channels=tuple(card["channels"]), weights=weights, saved=True, **settings)
        encoder.check()
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, AssertionError, SafetensorError) as error:
        raise InputError(f"The model {folder} is damaged ({type(error).__name__}: {error}).") from error
    return encoder
