"""What the neural methods share. They train with PyTorch; the stored encoder runs on NumPy alone."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from phenoatlas.correct.checks import check_whole
from phenoatlas.errors import InputError, check_installed
from phenoatlas.profiles.blocks import fill
from phenoatlas.profiles.step import Correction, State
from phenoatlas.profiles.table import Profiles

if TYPE_CHECKING:
    from torch import Tensor

EXTRA = "deep"
FEWEST_WELLS = 8

Layer = tuple["Tensor", "Tensor"]


@dataclass(kw_only=True)
class Encoding(Correction):
    """A correction whose result is the latent code of a network, trained on the CPU."""

    modules: ClassVar[tuple[str, ...]]
    prefix: ClassVar[str]
    latent: int
    seed: int = 0

    def __post_init__(self) -> None:
        check_whole(self, latent=1, seed=0)

    @abstractmethod
    def _train(self, profiles: Profiles, order: np.ndarray) -> State:
        """Fit to the wells in this order. PyTorch's generator is seeded, and will be put back."""

    def _output_features(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"{self.prefix}_{i + 1}" for i in range(self.latent))

    def _fit_context(self, profiles: Profiles) -> State:
        check_installed(self.name, EXTRA, self.modules)
        if len(profiles) < FEWEST_WELLS:
            raise InputError(f"{self.name} needs {FEWEST_WELLS} wells or more to train on, and found {len(profiles)}.")
        import torch

        with torch.random.fork_rng(devices=[]), torch.enable_grad(), ExitStack() as restore:
            # Importing scvi-tools reseeds NumPy's global generator.
            restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
            torch.default_generator.manual_seed(self.seed)
            state = self._train(profiles, profiles.design.stable_order(profiles.matrix))
        if not all(np.isfinite(values).all() for values in state.values() if values.dtype.kind == "f"):
            raise InputError(f"Training {self.name} diverged. Normalise the profiles and limit extreme values first.")
        return state

    def _encode(self, profiles: Profiles, state: State, inputs: Callable[[slice], np.ndarray]) -> np.ndarray:
        """The stored layers, with a ReLU between each two, on the inputs for each run of rows."""
        depth = sum(key.startswith("weights") for key in state)

        def block(part: slice) -> np.ndarray:
            values = inputs(part)
            for layer in range(depth):
                values = (values.clip(0) if layer else values) @ state[f"weights{layer}"] + state[f"bias{layer}"]
            return values

        return fill((len(profiles), self.latent), block, 1024 * self.latent)


def stored(layers: Sequence[Layer]) -> State:
    """Each linear layer's weights and bias, as `Encoding` reads them."""
    state: State = {}
    for number, (weights, bias) in enumerate(layers):
        state |= {f"weights{number}": weights.detach().numpy().T.copy(), f"bias{number}": bias.detach().numpy().copy()}
    return state


def minibatches(wells: int, size: int) -> Iterator["Tensor"]:
    """One epoch in a random order, in lots of nearly equal size so that none is a stray well or two."""
    import torch

    return iter(torch.randperm(wells).tensor_split(ceil(wells / size)))
