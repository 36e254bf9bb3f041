"""Each method against the batch effect that it is designed for, on simulated wells of known kinds."""

import numpy as np
import pandas as pd
import pytest

import phenoatlas
from phenoatlas.correct.desc import DESC
from phenoatlas.correct.registry import METHODS
from phenoatlas.correct.scvi import SCVI
from phenoatlas.profiles.design import Roles, Selector
from phenoatlas.profiles.table import Profiles

FEATURES, KINDS, BATCHES, REPLICATES = 40, 6, 3, 30
KIND, BATCH = np.tile(np.arange(KINDS).repeat(REPLICATES), BATCHES), np.arange(BATCHES).repeat(KINDS * REPLICATES)


def planted(shift=0.0, local=0.0, gain=0.0):
    """Kind 0 is the control. `local` is a shift of its own for each kind in each batch."""
    rng = np.random.default_rng(0)
    signatures = 2 * rng.normal(size=(KINDS, FEATURES)) * (np.arange(KINDS) > 0)[:, None]
    matrix = signatures[KIND] + rng.normal(size=(len(KIND), FEATURES))
    matrix *= np.exp(gain * rng.normal(size=(BATCHES, FEATURES)))[BATCH]
    matrix += shift * rng.normal(size=(BATCHES, FEATURES))[BATCH]
    matrix += local * rng.normal(size=(BATCHES, KINDS, FEATURES))[BATCH, KIND]
    metadata = pd.DataFrame({"Metadata_Batch": BATCH, "Metadata_Kind": KIND})
    roles = Roles(batch="Metadata_Batch", control=Selector("Metadata_Kind", ("0",)))
    return Profiles(matrix + 3, tuple(map(str, range(FEATURES))), metadata, roles)


def centres(matrix):
    return matrix.reshape(BATCHES, KINDS, REPLICATES, -1).mean(2)


def batch_effect(matrix):
    """How far a kind's centres lie apart between batches, against how far the kinds do."""
    each = centres(matrix)
    return np.sqrt(each.var(0).mean() / each.mean(0).var(0).mean())


def recognised(matrix):
    """The share of wells whose nearest well in another batch is of their kind."""
    distances = np.square(matrix).sum(1) - 2 * matrix @ matrix.T
    return np.mean(KIND[np.where(BATCH[:, None] == BATCH, np.inf, distances).argmin(1)] == KIND)


CASES = {
    "sphering": dict(shift=2),
    "tvn": dict(shift=2, gain=0.3),
    "combat": dict(shift=2, gain=0.5),
    "harmony": dict(shift=1, local=0.7),
    "harmony-paper": dict(shift=1, local=0.7),
    "mnn": dict(shift=1.5),
    "fastmnn": dict(shift=1, local=0.7),
    "scanorama": dict(shift=1, local=0.7),
    "rpca": dict(shift=2, local=0.7),
    "desc": dict(shift=2, gain=0.5),
    "scvi": dict(shift=1.5),
}
SHORTER = {"desc": DESC(steps=100), "scvi": SCVI(epochs=100)}


@pytest.mark.parametrize("name", METHODS)
def test_removes_the_batch_effect_and_keeps_the_kinds(name):
    profiles = planted(**CASES[name])
    corrected = SHORTER.get(name, METHODS[name].make(0)).fit_transform(profiles).matrix
    assert batch_effect(profiles.matrix) > 0.5
    assert batch_effect(corrected) < 0.4 * batch_effect(profiles.matrix)
    assert recognised(corrected) > 0.98


@pytest.mark.parametrize("name", ["mnn", "fastmnn", "scanorama", "rpca"])
def test_a_kind_that_only_one_batch_holds_stays_apart(name):
    kept = np.flatnonzero((KIND != 5) | (BATCH == 2))
    corrected, kind = METHODS[name].make(0).fit_transform(planted(shift=0.7).take(kept)).matrix, KIND[kept]
    means = np.array([corrected[kind == each].mean(0) for each in range(KINDS)])
    apart = np.linalg.norm(means[:, None] - means, axis=2) + np.diag([np.inf] * KINDS)
    assert apart[5].min() > 0.7 * apart[:5, :5].min()


@pytest.mark.parametrize("name", ["tvn", "mnn", "fastmnn", "scanorama", "rpca"])
def test_replicates_are_found_better_across_real_batches(real, name):
    def retrieval(method):
        wells = phenoatlas.correct_profiles(
            real / "jump_moa/jump_moa_3batches.parquet", method=method, label="Compound"
        )
        wells = wells.take(np.flatnonzero(~wells.design.control))
        unit, label, batch = (
            wells.matrix / np.linalg.norm(wells.matrix, axis=1)[:, None],
            wells.design.label,
            wells.design.batch,
        )
        ranked = np.argsort(np.where(batch[:, None] == batch, np.inf, -unit @ unit.T))[:, :8]
        return np.mean(label[ranked] == label[:, None])

    assert retrieval(name) > retrieval("none") + 0.01
