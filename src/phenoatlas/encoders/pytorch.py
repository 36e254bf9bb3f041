"""Any encoder through PyTorch: fused, channels-last, and in 16 bits where the hardware has them and they agree."""

import copy
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from phenoatlas.encoders.model import Encoder
from phenoatlas.encoders.runtime import Forward, Network
from phenoatlas.errors import check_installed
from phenoatlas.profiles.blocks import cores

check_installed("This model", "images", ["torch", "timm"])
import torch  # noqa: E402

LEAST_COSINE = 0.9995
# Images of 224 x 224 at a time: a core wants its cache, and a GPU enough to do.
CPU_BATCH, GPU_BATCH = 5, 256


def hardware(reduced: bool) -> tuple[str, str]:
    """The device, and the quickest precision that it has instructions for."""
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        return "cuda" if torch.cuda.is_available() else "mps", "float16" if reduced else "float32"
    native = any(getattr(torch.cpu, f"_is_{name}_supported", bool)() for name in ("avx512_bf16", "amx_tile"))
    return "cpu", "bfloat16" if reduced and native else "float32"


class _Runner:
    def __init__(self, encoder: Encoder, device: str, precision: str) -> None:
        network = encoder.skeleton()
        network.load_state_dict({name: torch.tensor(value) for name, value in encoder.weights.items()})
        self.exact = _streamlined(network).to(device, memory_format=torch.channels_last)
        self.quick, self.device, self.precision = self.exact, device, "float32"
        self.batch = max(1, (CPU_BATCH if device == "cpu" else GPU_BATCH) * 224**2 // encoder.crop**2)
        if precision != "float32":
            quick, probe = copy.deepcopy(self.exact).to(getattr(torch, precision)), _probe(encoder)
            agreement = torch.cosine_similarity(self._run(quick, probe), self._run(self.exact, probe))
            if agreement.min() >= LEAST_COSINE:
                self.quick, self.precision = quick, precision

    @torch.inference_mode()
    def _run(self, network: Any, images: torch.Tensor) -> torch.Tensor:
        inputs = images.to(self.device).to(next(network.parameters()).dtype, memory_format=torch.channels_last)
        return network(inputs).float().cpu()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        results = []
        for batch in torch.from_numpy(images).split(self.batch):
            features = self._run(self.quick, batch)
            # Very bright debris can overflow float16.
            results.append(features if features.isfinite().all() else self._run(self.exact, batch))
        return torch.cat(results).numpy()


def _probe(encoder: Encoder) -> torch.Tensor:
    """Bright blobs on a dark ground; the same every time, so that the choice of precision is too."""
    shape = (2, 1 if encoder.separate else len(encoder.channels), 16, 16)
    coarse = torch.from_numpy(np.random.default_rng(0).exponential(size=shape).astype(np.float32) - 1)
    return torch.nn.functional.interpolate(coarse, encoder.crop, mode="bicubic")


def _streamlined(network: Any) -> Any:
    from timm.models.vision_transformer import VisionTransformer

    if type(network) is VisionTransformer and network.global_pool == "token":
        # Only the class token is read, so the last block's MLP can skip the patches.
        last: Any = network.blocks[-1]
        if hasattr(last, "norm2"):
            last.norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    if any(type(module) is torch.nn.BatchNorm2d for module in network.modules()):
        from torch.fx.experimental.optimization import fuse

        with suppress(Exception):  # A network that cannot be traced runs as it is.
            return fuse(network)
    return network


def pooled(forward: Forward) -> Forward:
    """Join what several threads ask for into one batch: whoever gets the device runs all that is waiting."""
    waiting: SimpleQueue[tuple[np.ndarray, Future[np.ndarray]]] = SimpleQueue()
    device = threading.Lock()

    def call(images: np.ndarray) -> np.ndarray:
        mine: Future[np.ndarray] = Future()
        waiting.put((images, mine))
        with device:
            if not mine.done():
                batches, futures = zip(*(waiting.get() for _ in range(waiting.qsize())), strict=True)
                try:
                    parts = np.split(forward(np.concatenate(batches)), np.cumsum(list(map(len, batches)))[:-1])
                    for future, part in zip(futures, parts, strict=True):
                        future.set_result(part)
                except Exception as error:
                    for future in futures:
                        future.set_exception(error)
        return mine.result()

    return call


@contextmanager
def running(encoder: Encoder, device: str, precision: str) -> Iterator[Network]:
    """Each of the engine's threads keeps to one core, which is quicker than sharing every layer among them."""
    runner, threads, before = _Runner(encoder, device, precision), cores(), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        if device == "cpu":
            yield Network(encoder, runner, threads, f"the CPU in {runner.precision}")
        else:
            # Spare threads go on decoding while the others wait for the GPU.
            yield Network(encoder, pooled(runner), 2 * threads, f"the GPU in {runner.precision}")
    finally:
        torch.set_num_threads(before)
