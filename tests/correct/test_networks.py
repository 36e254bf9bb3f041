"""DESC and scVI."""

import random
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import silhouette_score

from phenoatlas.correct.desc import DESC
from phenoatlas.correct.scvi import SCVI
from phenoatlas.errors import InputError
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.table import Profiles

KIND, BATCH = np.arange(180) % 3, np.arange(180) // 60
RNG = np.random.default_rng(0)
WELLS = Profiles(
    RNG.normal(size=(3, 15))[KIND] * 1.5 + RNG.normal(size=(180, 15)),
    tuple(map(str, range(15))),
    pd.DataFrame({"Metadata_Batch": BATCH}),
    Roles(batch="Metadata_Batch"),
)
each_network = pytest.mark.parametrize("step", [DESC(steps=10), SCVI(epochs=3)], ids=["desc", "scvi"])


@each_network
def test_the_seed_alone_decides_and_training_leaves_no_trace(step, tmp_path, monkeypatch, capfd, recwarn):
    def generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    monkeypatch.chdir(tmp_path)
    before, first = generators(), step.fit_transform(WELLS).matrix
    assert generators() == before
    torch.rand(1)
    with torch.no_grad():
        assert_array_equal(step.fit_transform(WELLS).matrix, first)
    assert not np.allclose(replace(step, seed=1).fit_transform(WELLS).matrix, first)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


@each_network
def test_a_fitted_network_encodes_one_well_without_pytorch(step, monkeypatch):
    codes = step.fit_transform(WELLS).matrix
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_allclose(step.transform(WELLS.take(np.array([70]))).matrix[0], codes[70], atol=1e-5)


@pytest.mark.parametrize("shift", ["table", "feature"])
def test_scvi_stores_the_posterior_mean_of_the_librarys_model(shift, monkeypatch):
    models, train = [], SCVI._model
    monkeypatch.setattr(SCVI, "_model", lambda *arguments: models.append(train(*arguments)) or models[0])
    codes = SCVI(epochs=10, shift=shift).fit_transform(WELLS).matrix
    shifted = WELLS.matrix - WELLS.matrix.min(0 if shift == "feature" else None) + 1
    posterior = models[0].inference(torch.from_numpy(shifted), torch.from_numpy(BATCH[:, None]))["qz"]
    assert_allclose(codes, posterior.loc.detach(), atol=1e-4)


def test_scvi_takes_wells_below_the_fitted_minimum():
    assert np.isfinite(SCVI(epochs=1).fit(WELLS).transform(WELLS.with_matrix(WELLS.matrix - 50)).matrix).all()


def test_scvi_says_when_values_overflow():
    with pytest.raises(InputError, match="diverged"):
        SCVI(epochs=3).fit(WELLS.with_matrix(WELLS.matrix * 3e37))


def test_desc_removes_a_new_batchs_shift_and_gain():
    step = DESC(steps=30)
    codes, batch = step.fit_transform(WELLS).matrix, WELLS.take(np.arange(60))
    new = replace(batch, matrix=batch.matrix * np.arange(1, 16) + 9, metadata=batch.metadata + 5)
    assert_allclose(step.transform(new).matrix, codes[:60], atol=1e-4)


def test_desc_does_not_erase_a_batch_of_one_well():
    step = DESC(steps=30)
    codes, well = step.fit_transform(WELLS).matrix, WELLS.take(np.array([4]))
    alone = step.transform(replace(well, metadata=well.metadata + 5)).matrix
    assert np.linalg.norm(codes - alone, axis=1).argmin() == 4


def test_descs_clustering_tightens_the_kinds(monkeypatch):
    step = DESC(steps=50, minibatch=8)
    sharpened = silhouette_score(step.fit_transform(WELLS).matrix, KIND)
    monkeypatch.setattr(DESC, "_sharpen", lambda *_: None)
    assert sharpened > silhouette_score(step.fit_transform(WELLS).matrix, KIND) + 0.02
