"""An image that the atlas holds, given again, is treated as it was."""

import numpy as np
import pandas as pd
import pytest
import tifffile

from phenoatlas import InputError, add_plates, build_atlas, embed_images
from phenoatlas.encoders.resume import field_key
from phenoatlas.images.fields import Field, Plane
from phenoatlas.images.find import holds_images
from phenoatlas.profiles.groups import unit
from phenoatlas.profiles.write import write_table

PLATE, COMPOUND = "Metadata_Plate", "Metadata_Compound"


def likeness(atlas, source, **options):
    """Each well's cosine with its stored row."""
    mapped, stored = atlas.map(source, **options).profiles, atlas.profiles
    keys = [PLATE, "Metadata_Well"]
    rows = mapped.metadata[keys].merge(stored.metadata[keys].reset_index())["index"]
    return np.sum(unit(mapped.matrix) * unit(stored.matrix[rows]), 1)


def test_renamed_channels_the_aggregate_and_a_borrowed_calibration_are_remembered(paths, model, tmp_path):
    last = paths[PLATE] == paths[PLATE].iloc[-1]
    table = paths[~last | (paths[COMPOUND] != "DMSO")]
    last = last[table.index]
    options = dict(model=model, channels="ER=RNA,RNA=ER,DNA,AGP,Mito", aggregate="mean")
    atlas = build_atlas(table, tmp_path / "atlas", **options)
    assert likeness(atlas, table[~last]).min() > 0.99
    assert likeness(atlas, table[last][:2]).min() > 0.99
    assert "lighting is taken from the atlas" in str(atlas.map(table[:2]).profiles.notes)
    assert add_plates(atlas, table).manifest == atlas.manifest


def test_the_atlases_pattern_projects_a_querys_z_stack(paths, model, tmp_path):
    plate, folder = paths[paths[PLATE] == paths[PLATE].iloc[0]], tmp_path / "plate"
    folder.mkdir()
    for _, field in plate.iterrows():
        for column, file in field.filter(like="URL_Orig").items():
            name = f"{field['Metadata_Well']}_z{field['Metadata_Site']}_{column.removeprefix('URL_Orig')}.tif"
            tifffile.imwrite(folder / name, tifffile.imread(file.removeprefix("file:")))
    plate[["Metadata_Well", COMPOUND]].drop_duplicates().to_csv(platemap := tmp_path / "map.csv", index=False)
    atlas = build_atlas(folder, tmp_path / "a", model=model, pattern="{well}_z{z}_{channel}.tif", platemap=platemap)
    well = plate["Metadata_Well"][plate[COMPOUND] != "DMSO"].iloc[0]
    assert likeness(atlas, sorted(folder.glob(f"{well}_*")), platemap=platemap) == pytest.approx([1], abs=0.01)

    for name in ("qc.parquet", "qc.csv"):
        fields = pd.DataFrame(np.full((3, 4), 0.5), columns=["cells", "focus", "structure", "saturation"])
        write_table(fields, folder / name)
    assert holds_images(folder)


def test_controls_are_not_borrowed_from_another_context(paths, model):
    last = paths[PLATE] == paths[PLATE].iloc[-1]
    table = paths.assign(Metadata_Line=np.where(last, "b", "a"))[~last | (paths[COMPOUND] != "DMSO")]
    assert "most similar plate" in str(embed_images(table, model=model).notes)
    assert "all their wells" in str(embed_images(table, model=model, within="Line").notes)


def test_masked_and_segmented_fields_are_not_mixed(paths):
    masks = paths["URL_OrigDNA"].where(np.arange(len(paths)) > 0)
    with pytest.raises(InputError, match="same kinds of mask"):
        embed_images(paths.assign(URL_MaskNuclei=masks), model="cellprofiler")


def test_resuming_notices_a_changed_chunk(tmp_path):
    (chunk := tmp_path / "0").write_bytes(b"old")
    field = Field({"DNA": (Plane(f"{tmp_path}/"),)}, {})
    before = field_key(field, "")
    chunk.write_bytes(b"newer")
    assert field_key(field, "") != before


def test_illumination_that_is_not_given_is_an_error(paths, model):
    with pytest.raises(InputError, match="needs Illum columns"):
        embed_images(paths, model=model, illumination="given")
