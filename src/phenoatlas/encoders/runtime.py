"""Choose how to run an encoder on this machine."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phenoatlas.encoders.model import Encoder
from phenoatlas.profiles.blocks import cores

RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
VITS = tuple(f"vit_{size}_patch{patch}_224" for size in ("tiny", "small", "base") for patch in (8, 16, 32))
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
Forward = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Network:
    """Maps (crop, channel, y, x) to (crop, feature). It is fastest when `threads` callers use it at once."""

    encoder: Encoder
    forward: Forward
    threads: int
    description: str

    def __call__(self, crops: np.ndarray) -> np.ndarray:
        images = crops.reshape(-1, 1, *crops.shape[2:]) if self.encoder.separate else crops
        return self.forward(images).reshape(len(crops), -1)


def _plain_cpu() -> bool:
    """Whether Linux shows neither a GPU nor bfloat16. Asking PyTorch would take seconds."""
    with suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else "bf16"
        return "bf16" not in flags and not any(Path(device).exists() for device in _GPU_DEVICES)
    return False


@contextmanager
def open_network(encoder: Encoder, reduced: bool = True) -> Iterator[Network]:
    """`reduced` allows 16-bit arithmetic, where the hardware has it."""
    own = _own_network(encoder, reduced)
    if not (own and _plain_cpu()):
        from phenoatlas.encoders import pytorch

        device, precision = pytorch.hardware(reduced)
        if not own or (device, precision) != ("cpu", "float32"):
            with pytorch.running(encoder, device, precision) as network:
                yield network
            return
    yield Network(encoder, own[0](encoder.weights), cores(), f"the CPU in {own[1]}")


def _own_network(encoder: Encoder, reduced: bool) -> tuple[Callable[..., Forward], str] | None:
    """Our kernels for this architecture, if there are any, and their precision."""
    from phenoatlas.encoders.lanes import has_avx2
    from phenoatlas.encoders.resnet import ResNet
    from phenoatlas.encoders.vit import ViT

    if encoder.options:
        return None
    if encoder.architecture in VITS and encoder.crop == 224 and reduced and has_avx2():
        return ViT, "int16"
    return (ResNet, "float32") if encoder.architecture in RESNETS else None
