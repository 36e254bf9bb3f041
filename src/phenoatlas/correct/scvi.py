"""scVI (Lopez et al., 2018): the variational autoencoder of scvi-tools, on profiles shifted to be positive."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phenoatlas.correct.checks import check_whole
from phenoatlas.correct.networks import Encoding, Layer, minibatches, stored
from phenoatlas.errors import InputError, check_choice
from phenoatlas.profiles.step import State
from phenoatlas.profiles.table import Profiles
from phenoatlas.progress import track

if TYPE_CHECKING:
    from torch import nn

# The defaults of scvi-tools' training plan.
MOST_EPOCHS, WELLS_AT_MOST_EPOCHS, WARM_UP_EPOCHS, MINIBATCH = 400, 20_000, 400, 128
ADAM: dict[str, Any] = {"lr": 1e-3, "eps": 0.01, "weight_decay": 1e-6}


@dataclass(kw_only=True)
class SCVI(Encoding):
    """Gives each well's posterior mean. The decoder is told the batch, so the code has no need to hold it.

    The encoder is not, so it takes wells of any batch, but ignores only such batch effects as it was trained on.

    Parameters
    ----------
    shift
        The model needs positive values, so it gets x - minimum + 1: the whole table's minimum, or each feature's.
    likelihood
        Negative binomial, with or without zero inflation.
    epochs
        By default 400, and fewer in proportion beyond 20,000 wells.
    """

    name, prefix, modules = "scvi", "scVI", ("torch", "scvi")
    latent: int = 30
    layers: int = 2
    shift: Literal["table", "feature"] = "table"
    likelihood: Literal["zinb", "nb"] = "zinb"
    epochs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole(self, layers=1, **({} if self.epochs is None else {"epochs": 1}))
        check_choice("shift", self.shift, ("table", "feature"))
        check_choice("likelihood", self.likelihood, ("zinb", "nb"))

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        return self._encode(profiles, state, lambda part: np.log1p(_shifted(profiles.matrix[part], state["minimum"])))

    def _train(self, profiles: Profiles, order: np.ndarray) -> State:
        minimum = profiles.matrix.min(0 if self.shift == "feature" else None, keepdims=True)
        with warnings.catch_warnings():
            # scvi-tools warns of values that are not counts, and its dependencies warn of each other.
            warnings.simplefilter("ignore")
            encoder = self._model(profiles, order, minimum).z_encoder
        hidden = [_folded(layer[0], layer[1]) for layer in encoder.encoder.fc_layers]
        return {"minimum": minimum, **stored([*hidden, (encoder.mean_encoder.weight, encoder.mean_encoder.bias)])}

    def _model(self, profiles: Profiles, order: np.ndarray, minimum: np.ndarray) -> Any:
        """Train the library's model without its Lightning trainer, which logs, handles signals and holds the data."""
        import torch
        from scvi import REGISTRY_KEYS as KEYS
        from scvi.module import VAE

        matrix, batch = profiles.matrix, profiles.design.batch
        model = VAE(
            n_input=matrix.shape[1],
            n_batch=int(batch.max()) + 1,
            n_latent=self.latent,
            n_layers=self.layers,
            gene_likelihood=self.likelihood,
        )
        optimiser = torch.optim.Adam(model.parameters(), fused=True, **ADAM)
        epochs = self.epochs or max(1, min(MOST_EPOCHS, round(MOST_EPOCHS * WELLS_AT_MOST_EPOCHS / len(matrix))))
        for epoch in track(range(epochs), "scVI"):
            for lot in minibatches(len(matrix), MINIBATCH):
                rows = order[lot.numpy()]
                values, batches = torch.from_numpy(_shifted(matrix[rows], minimum)), torch.from_numpy(batch[rows, None])
                wells = {KEYS.X_KEY: values, KEYS.BATCH_KEY: batches, KEYS.LABELS_KEY: torch.zeros_like(batches)}
                optimiser.zero_grad()
                try:
                    model(wells, loss_kwargs={"kl_weight": min(1, epoch / WARM_UP_EPOCHS)})[2].loss.backward()
                except ValueError as error:  # PyTorch's distributions refuse parameters that have overflowed.
                    raise InputError("Training scvi diverged. Normalise the profiles first.") from error
                optimiser.step()
        return model.eval()


def _shifted(values: np.ndarray, minimum: np.ndarray) -> np.ndarray:
    """New wells can fall below the minimum that was fitted."""
    return (values - minimum + 1).clip(0)


def _folded(linear: "nn.Linear", norm: "nn.BatchNorm1d") -> Layer:
    """One linear layer that does the work of a layer and its batch normalisation."""
    from torch.nn.utils.fusion import fuse_linear_bn_eval

    fused = fuse_linear_bn_eval(linear, norm)
    return fused.weight, fused.bias
