"""What `--model` names: a saved folder, one of ours, or any of timm's. Weights come from Hugging Face, once."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from phenoatlas.encoders.model import CARD, WEIGHTS, Encoder, read_model, weights_of
from phenoatlas.errors import InputError, check_installed

CLASSICAL, DEFAULT = "cellprofiler", "dino"
# For each: timm's name, and whether every channel goes through the network alone.
NAMED = {
    "resnet18": ("resnet18.tv_in1k", False),
    "resnet18-each": ("resnet18.tv_in1k", True),
    "dino": ("vit_small_patch16_224.dino", True),
}


def load_encoder(model: str | os.PathLike[str], channels: Sequence[str]) -> Encoder:
    """A saved model has its own channels. A pretrained one takes these in alphabetical order, however they came."""
    folder, name = Path(model).expanduser(), str(model)
    if (folder / CARD).is_file() or (name not in NAMED and folder.is_dir()):
        return read_model(folder)
    ordered = tuple(sorted(channels, key=str.lower))
    full, separate = NAMED.get(name.lower(), (name.removeprefix("hf-hub:").removeprefix("timm/"), False))
    inputs = 1 if separate else len(ordered)
    if name.lower() in NAMED:
        return Encoder(name.lower(), full.partition(".")[0], ordered, _widened(full, inputs), separate=separate)
    check_installed(f"The model {name}", "images", ["torch", "timm"])
    _without_telemetry()
    import timm

    config = None
    with suppress(RuntimeError):  # An unknown tag.
        config = timm.get_pretrained_cfg(full) if timm.is_model(full) else None
    if config is None or not config.hf_hub_id:
        raise InputError(
            f"Unknown model {name!r}. Choose {', '.join(NAMED)}, {CLASSICAL}, a saved model's folder, or a "
            "pretrained timm model such as resnet50.a1_in1k."
        )
    local = {"file": _download(config.hf_hub_id), "custom_load": False}
    network = timm.create_model(full, pretrained=True, pretrained_cfg_overlay=local, in_chans=inputs, num_classes=0)
    crop = config.input_size[-1] if config.fixed_input_size else 224
    return Encoder(name, full.partition(".")[0], ordered, weights_of(network), crop, separate)


def _widened(full: str, inputs: int) -> dict[str, np.ndarray]:
    """As timm does it, but without the seconds that importing PyTorch takes."""
    from safetensors.numpy import load_file

    stored = load_file(_download(f"timm/{full}"))
    weights = {name: value for name, value in stored.items() if not name.startswith(("fc.", "head."))}
    rgb = weights[first := "conv1.weight" if "conv1.weight" in weights else "patch_embed.proj.weight"]
    stem = rgb.sum(1, keepdims=True) if inputs == 1 else rgb[:, np.arange(inputs) % 3] * np.float32(3 / inputs)
    return weights | {first: np.ascontiguousarray(stem)}


def _without_telemetry() -> None:
    """The hub's client reads this when it is first imported."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def _download(repository: str) -> str:
    """The cached copy if there is one, so that a run needs no network and the weights do not change under it."""
    _without_telemetry()
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS), str):
        return cached
    try:
        return str(hf_hub_download(repository, WEIGHTS))
    except Exception as error:  # The client's errors differ from one HTTP library to the next.
        raise InputError(
            f"The weights {repository} could not be downloaded from Hugging Face ({type(error).__name__}). Without "
            f"a connection, give --model a saved model's folder, or use --model {CLASSICAL}."
        ) from error
