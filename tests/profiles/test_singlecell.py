import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pycytominer
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from phenoatlas.errors import InputError
from phenoatlas.profiles.aggregate import summarise
from phenoatlas.profiles.parts import Piece, Stash
from phenoatlas.profiles.read import read_profiles

PLACE = ["Metadata_Plate", "Metadata_Well"]
FEATURES = ["Cells_AreaShape_Area", "Cells_Intensity_Mean_DNA", "Nuclei_AreaShape_Area"]


@pytest.fixture
def cells():
    """Four wells of two images each, shuffled, with gaps."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 8, 200)
    frame = pd.DataFrame(rng.lognormal(size=(200, 3)), columns=FEATURES).mask(rng.random((200, 3)) < 0.1)
    wells = np.array(["A01", "A02", "B01", "B02"])[images // 2]
    place = {"Metadata_Plate": "007", "Metadata_Well": wells, "Metadata_Site": images % 2 + 1}
    return frame.assign(**place, ImageNumber=images + 1, ObjectNumber=np.arange(200) + 1)


def images_of(cells):
    return cells[["ImageNumber", *PLACE, "Metadata_Site"]].drop_duplicates().assign(Count_Cells=-1, Width_DNA=9)


def objects_of(cells, name):
    return cells.filter(regex=f"^(ImageNumber|ObjectNumber|{name}_)").assign(**{f"{name}_Location_Center_X": 1.0})


def as_sqlite(cells, folder, per):
    with closing(sqlite3.connect(folder / "cells.sqlite")) as database:
        tables = {"Image": images_of(cells)} | {name: objects_of(cells, name) for name in ("Cells", "Nuclei")}
        for name, table in tables.items():
            if per:
                table = table.rename(columns=lambda c: f"Image_{c}" if c.startswith("Metadata") else c)
            else:  # Image numbers start again in each source table.
                table = table.assign(TableNumber=(table.ImageNumber > 4).astype(str), ImageNumber=table.ImageNumber % 4)
            table.to_sql(f"Expt_Per_{name}" if per else name, database, index=False)
        database.execute("CREATE TABLE Experiment (name TEXT)")
    return folder / "cells.sqlite"


def as_csv(cells, folder, prefix=""):
    folder.mkdir(exist_ok=True)
    images_of(cells).to_csv(folder / f"{prefix}Image.csv", index=False)
    (folder / f"{prefix}Experiment.csv").write_text("Key,Value\nVersion,4\n")
    for name in ("Cells", "Nuclei"):
        table = objects_of(cells, name).rename(columns=lambda c, name=name: c.removeprefix(f"{name}_"))
        table.to_csv(folder / f"{prefix}{name}.csv", index=False)
    return folder


def as_site_folders(cells, folder):
    for (well, site), group in cells.groupby(["Metadata_Well", "Metadata_Site"]):
        group = group[group.columns[::-1]] if site == 2 else group
        as_csv(group.assign(ImageNumber=1), folder / f"007-{well}-{site}")
    return folder


def as_cytotable(cells, folder):
    renamed = cells.rename(columns={"ImageNumber": "Metadata_ImageNumber", "ObjectNumber": "Metadata_ObjectNumber"})
    renamed.assign(Image_Texture_DNA=1.0, Image_Count_Cells=-1).to_parquet(folder / "cells.parquet", row_group_size=30)
    return folder / "cells.parquet"


WRITERS = {
    "CellProfiler SQLite": lambda cells, folder: as_sqlite(cells, folder, per=True),
    "cytominer-database": lambda cells, folder: as_sqlite(cells, folder, per=False),
    "CSV": lambda cells, folder: as_csv(cells, folder, "MyExpt_"),
    "CSV by site": as_site_folders,
    "CytoTable": as_cytotable,
    "DataFrame": lambda cells, folder: cells,
}


@pytest.mark.parametrize("how", ["median", "mean"])
@pytest.mark.parametrize("kind", WRITERS)
def test_wells_match_pycytominer(cells, tmp_path, kind, how):
    ours = read_profiles(WRITERS[kind](cells, tmp_path), aggregate=how).to_pandas().set_index(PLACE).sort_index()
    theirs = pycytominer.aggregate(cells, PLACE, FEATURES, operation=how).set_index(PLACE)
    assert sorted(ours) == sorted([*FEATURES, "Metadata_Count_Cells"])
    assert ours.index.equals(theirs.index)
    assert_allclose(ours[FEATURES], theirs[FEATURES], rtol=1e-6)
    assert list(ours["Metadata_Count_Cells"]) == list(cells.groupby(PLACE).size())


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 5), st.sampled_from(["median", "mean"]))
def test_any_tiling_of_the_cells_gives_the_same_wells(seed, height, width, how):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((30, 5)) < 0.3, np.nan, rng.normal(size=(30, 5))).astype(np.float32)
    wells = np.sort(rng.integers(-1, 6, 30)) if seed % 2 else rng.integers(-1, 6, 30)
    tiles = [(slice(r, r + height), slice(c, c + width)) for r in range(0, 30, height) for c in range(0, 5, width)]
    pieces = [Piece(*tile, lambda tile=tile: values[tile]) for tile in tiles]
    with closing(Stash(in_memory=100)) as stash:
        ours = summarise(pieces, wells, (6, 5), how, stash)
    assert_allclose(ours, pd.DataFrame(values).groupby(wells).agg(how).reindex(range(6)), atol=1e-6)


def test_a_well_whose_cells_all_died_is_kept_with_a_count_of_zero(cells, tmp_path):
    path = as_sqlite(cells, tmp_path, per=True)
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("Cells", "Nuclei"):
            database.execute(f"DELETE FROM Expt_Per_{name} WHERE ImageNumber <= 2")
        database.execute("UPDATE Expt_Per_Cells SET Cells_AreaShape_Area = '' WHERE Cells_AreaShape_Area IS NULL")
    wells = read_profiles(path).to_pandas().set_index("Metadata_Well")
    assert wells.loc["A01", "Metadata_Count_Cells"] == 0
    assert wells.loc["A01", FEATURES].isna().all()
    assert_allclose(wells.loc["B01", FEATURES[0]], cells[cells.Metadata_Well == "B01"][FEATURES[0]].median(), 1e-6)


def test_fields_become_wells_and_their_counts_add_up(plate):
    fields = pd.concat([plate(seed=site, Site=site, Count_Cells=10 * site) for site in (1, 2, 3)])
    profiles = read_profiles(fields)
    assert_allclose(profiles.matrix, fields.groupby("Metadata_Well")[list(profiles.features)].median(), 1e-6)
    assert list(profiles.metadata["Metadata_Count_Cells"]) == [60] * 6


def test_time_points_stay_apart_and_images_stand_in_for_missing_wells(cells, noted):
    assert len(read_profiles(cells.assign(Metadata_Time=cells.Metadata_Site))) == 8
    unplaced = read_profiles(cells.drop(columns=PLACE))
    assert (len(unplaced), noted(unplaced, "each image is one profile")) == (8, [])


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("the npz file's metadata was unpickled",)


@pytest.mark.parametrize("layout", ["P1/{}_s{}.npz", "P1/{}/{}.npz", "P1_{}_s{}.npz"])
def test_deepprofiler_wells_come_from_the_path(tmp_path, layout):
    fields = np.random.default_rng(0).normal(size=(2, 2, 5, 4))
    for well, site in np.ndindex(2, 2):
        path = tmp_path / "features" / layout.format(["A1", "B02"][well], site + 1)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, features=fields[well, site], metadata=np.array(Unpickled()))
    profiles = read_profiles(tmp_path)
    assert profiles.metadata.to_numpy().tolist() == [["P1", "A01", 10], ["P1", "B02", 10]]
    assert_allclose(profiles.matrix, np.median(fields.reshape(2, 10, 4), axis=1), atol=1e-6)
    assert len(profiles.files) == 4


def test_a_database_of_something_else_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
        database.execute('CREATE TABLE "orders""; --" (price REAL)')
    with pytest.raises(InputError, match=r"a\.sqlite: it has no Image.*orders"):
        read_profiles(tmp_path / "a.sqlite")
