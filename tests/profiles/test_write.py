import csv
import resource
import signal
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from phenoatlas.errors import InputError
from phenoatlas.profiles import write
from phenoatlas.profiles.read import read_profiles
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.write import FORMATS, check_output, write_profiles, write_table


@pytest.fixture
def profiles():
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(700, 800)) * 10.0 ** rng.integers(-9, 9, 800)).astype(np.float32)
    matrix[3, 4] = np.nan
    metadata = {
        "Metadata_Plate": [f"{row:05d}" for row in range(700)],
        "Metadata_Well": "A01",
        "Metadata_Compound": ["NA", None, "a,\tb", 'é "q"'] * 175,
        "Metadata_Blank": None,
        "Metadata_Dose": np.linspace(0, 1, 700),
        "Metadata_Count_Cells": np.arange(700),
    }
    return Profiles(matrix, tuple(f"f{number}" for number in range(800)), pd.DataFrame(metadata))


@pytest.mark.parametrize("kind", FORMATS)
def test_what_is_written_reads_back_exactly_here_and_elsewhere(profiles, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(write, "_ROW_GROUP", 300)
    write_profiles(profiles, path := tmp_path / "new" / f"a{kind}")
    back = read_profiles(path)
    assert_array_equal(back.matrix, profiles.matrix)
    pd.testing.assert_frame_equal(back.metadata, profiles.metadata)
    if kind == ".h5ad":
        theirs = anndata.read_h5ad(path).to_df()
    else:
        theirs = pd.read_parquet(path) if kind == ".parquet" else pd.read_csv(path, sep="," if "csv" in kind else "\t")
        assert list(theirs) == [*profiles.metadata, *profiles.features]
    assert_array_equal(theirs[list(profiles.features)].to_numpy(np.float32), profiles.matrix)
    assert list(path.parent.iterdir()) == [path]


@given(st.lists(st.text("=+-@'\"a1 ,;\n(", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_text_is_inert_in_a_spreadsheet_and_reads_back_unchanged(tmp_path_factory, texts):
    texts = ["=cmd()", *texts]
    path = tmp_path_factory.mktemp("inert") / "a.csv"
    metadata = pd.DataFrame({"Metadata_Name": texts})
    write_profiles(Profiles(np.full((len(texts), 1), -1.5), ("=f",), metadata), path)
    with path.open(newline="") as file:
        for cell in (cell for row in csv.reader(file) for cell in row):
            assert cell[0] not in "=+-@" or np.isfinite(float(cell))
    back = read_profiles(path)
    assert (list(back.metadata["Metadata_Name"]), back.features) == (texts, ("=f",))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("rows", [0, 2])
def test_result_tables_keep_their_columns(tmp_path, kind, rows):
    frame = pd.DataFrame({"match": ["x", "y"], "rank": [1, 2], "p_value": [1e-12, np.nan], "active": [True, False]})
    write_table(frame[:rows], path := tmp_path / f"hits{kind}")
    readers = {".parquet": pd.read_parquet, ".h5ad": lambda path: anndata.read_h5ad(path).obs}
    back = readers.get(kind, lambda path: pd.read_csv(path, sep="," if "csv" in kind else "\t"))(path)
    assert back.to_csv(index=False) == frame[:rows].to_csv(index=False)


def test_a_users_file_is_replaced_only_when_asked(tmp_path):
    (path := tmp_path / "a.csv").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        write_table(pd.DataFrame({"a": [1]}), path)
    assert path.read_text() == "mine"
    write_table(pd.DataFrame({"a": [1]}), path, overwrite=True)
    assert path.read_text() == '"a"\n1\n'
    (tmp_path / "folder.csv").mkdir()
    for name, cause in [("a.xyz", "extension"), ("folder.csv", "is a folder"), ("a.csv/b.csv", "not a folder")]:
        with pytest.raises(InputError, match=cause):
            check_output(tmp_path / name, overwrite=True)


@pytest.mark.parametrize("kind", [".parquet", ".csv.gz", ".h5ad"])
def test_a_write_that_runs_out_of_room_leaves_the_old_file(profiles, tmp_path, kind):
    (path := tmp_path / f"a{kind}").write_text("old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written: File too large"):
            write_profiles(profiles, path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old")


def test_an_interrupted_write_leaves_nothing(profiles, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_profiles(profiles, tmp_path / "a.parquet")
    assert not list(tmp_path.iterdir())
