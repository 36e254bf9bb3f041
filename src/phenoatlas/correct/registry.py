"""The correction methods, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from phenoatlas.correct.combat import ComBat
from phenoatlas.correct.components import OnComponents
from phenoatlas.correct.desc import DESC
from phenoatlas.correct.fastmnn import FastMNN
from phenoatlas.correct.harmony import Harmony
from phenoatlas.correct.mnn import MNN
from phenoatlas.correct.networks import EXTRA
from phenoatlas.correct.rpca import RPCA
from phenoatlas.correct.scanorama import Scanorama
from phenoatlas.correct.scvi import SCVI
from phenoatlas.correct.sphering import Sphering
from phenoatlas.correct.tvn import TVN
from phenoatlas.errors import check_installed
from phenoatlas.profiles.step import Step


@dataclass(frozen=True, kw_only=True)
class Method:
    """What a method is and needs.

    Parameters
    ----------
    make
        From a seed to the step.
    preprint
        The same, with the settings of Arevalo et al.'s preprint; None if that did not compare the method.
    keeps_features
        False if the result is a latent space, which each context then has to itself.
    assumes_shared_treatments
        Marks methods that take any difference between batches for an artefact.
    extra, modules
        The optional extra that fitting needs, and the modules by which to tell that it is there.
    """

    make: Callable[[int], Step]
    summary: str
    citation: str
    needs: Literal["controls", "batches"]
    preprint: Callable[[int], Step] | None = None
    takes_new_data: bool = True
    keeps_features: bool = True
    assumes_shared_treatments: bool = False
    extra: str | None = None
    modules: tuple[str, ...] = ()

    def check_installed(self) -> None:
        """Raise an InputError, with the line that installs it, if the extra is missing. Imports nothing."""
        if self.extra:
            check_installed(self.make(0).name, self.extra, self.modules)


METHODS = {
    "sphering": Method(
        make=lambda seed: Sphering(),
        summary="Sphering turns down the directions in which the controls vary (Kessy et al. 2018).",
        citation="Kessy, Lewin and Strimmer 2018, The American Statistician 72:309",
        needs="controls",
    ),
    "tvn": Method(
        make=lambda seed: TVN(),
        summary="TVN whitens by the controls, then gives each batch's controls the same centre and covariance.",
        citation="Ando, McLean and Berndl 2017, bioRxiv 161422",
        needs="controls",
    ),
    "combat": Method(
        make=lambda seed: ComBat(),
        preprint=lambda seed: ComBat(),
        summary="ComBat gives each feature the same mean and spread in every batch (Johnson et al. 2007).",
        citation="Johnson, Li and Rabinovic 2007, Biostatistics 8:118",
        needs="batches",
        assumes_shared_treatments=True,
    ),
    "harmony": Method(
        make=lambda seed: Harmony(seed=seed),
        summary="Harmony2 groups similar wells and removes each batch's offset within each group.",
        citation="Korsunsky et al. 2019, Nature Methods 16:1289, as revised in version 2 of their R package",
        needs="batches",
        assumes_shared_treatments=True,
    ),
    "harmony-paper": Method(
        make=lambda seed: Harmony(flavour="paper", seed=seed),
        preprint=lambda seed: OnComponents(method="harmony", settings={"flavour": "paper", "seed": seed}),
        summary="Harmony (Korsunsky et al. 2019), with the settings of Arevalo et al.",
        citation="Korsunsky et al. 2019, Nature Methods 16:1289",
        needs="batches",
        assumes_shared_treatments=True,
    ),
    "mnn": Method(
        make=lambda seed: MNN(),
        preprint=lambda seed: MNN(),
        summary="MNN moves each batch in turn towards its mutual nearest neighbours in the earlier ones.",
        citation="Haghverdi et al. 2018, Nature Biotechnology 36:421",
        needs="batches",
        takes_new_data=False,
        assumes_shared_treatments=True,
    ),
    "fastmnn": Method(
        make=lambda seed: FastMNN(),
        summary="fastMNN matches mutual nearest neighbours in 50 components and removes each batch's direction.",
        citation="Haghverdi et al. 2018, Nature Biotechnology 36:421, as revised in Lun's R package batchelor",
        needs="batches",
        takes_new_data=False,
        keeps_features=False,
        assumes_shared_treatments=True,
    ),
    "scanorama": Method(
        make=lambda seed: Scanorama(),
        preprint=lambda seed: OnComponents(method="scanorama"),
        summary="Scanorama stitches batches together at their mutual nearest neighbours, the best-matched first.",
        citation="Hie, Bryson and Berger 2019, Nature Biotechnology 37:685",
        needs="batches",
        takes_new_data=False,
        assumes_shared_treatments=True,
    ),
    "rpca": Method(
        make=lambda seed: RPCA(),
        summary="Seurat's RPCA anchors batches in each other's components and removes the anchors' differences.",
        citation="Stuart et al. 2019, Cell 177:1888",
        needs="batches",
        takes_new_data=False,
        assumes_shared_treatments=True,
    ),
    "desc": Method(
        make=lambda seed: DESC(seed=seed),
        preprint=lambda seed: DESC(cap=6, resolution=0.8, k=10, tolerance=0.001, minibatch=256, seed=seed),
        summary="DESC z-scores each batch and trains an autoencoder whose 32 codes are drawn into clusters.",
        citation="Li et al. 2020, Nature Communications 11:2338",
        needs="batches",
        keeps_features=False,
        assumes_shared_treatments=True,
        extra=EXTRA,
        modules=DESC.modules,
    ),
    "scvi": Method(
        make=lambda seed: SCVI(seed=seed),
        preprint=lambda seed: SCVI(seed=seed),
        summary="scVI trains a variational autoencoder whose 30 codes need not hold the batch.",
        citation="Lopez et al. 2018, Nature Methods 15:1053",
        needs="batches",
        keeps_features=False,
        assumes_shared_treatments=True,
        extra=EXTRA,
        modules=SCVI.modules,
    ),
}
