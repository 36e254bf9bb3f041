"""Add plates to an atlas without moving what is there."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from phenoatlas.atlas import storage
from phenoatlas.atlas.atlas import Atlas
from phenoatlas.atlas.identity import describe_plates, recognise
from phenoatlas.atlas.imaging import ImageJob, resuming, store_images
from phenoatlas.atlas.jobs import PathLike, ScreenOptions, announce
from phenoatlas.atlas.mapping import Mapped, map_in, read_new
from phenoatlas.atlas.parts import appended, like_first_part, part_name
from phenoatlas.atlas.results import checksums, write_results
from phenoatlas.errors import InputError, listing
from phenoatlas.prepare.quality import plate_quality, quality_notes
from phenoatlas.profiles.names import PLATE
from phenoatlas.profiles.roles import plate_columns
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.profiles.write import write_profiles, write_table
from phenoatlas.report.before import Before
from phenoatlas.search.index import KEY, Index


class _NothingNew(Exception):
    """Leaves the draft uncommitted."""


def add_plates(atlas: Atlas | PathLike, source: Any, **options: Unpack[ScreenOptions]) -> Atlas:
    """Map plates in, store them, and refresh the hits, index and report. Plates that it holds already are skipped.

    Returns the atlas as it then is.
    """
    folder = atlas.path if isinstance(atlas, Atlas) else Path(atlas).expanduser()
    storage.read_manifest(folder)
    with resuming(folder) as resume, suppress(_NothingNew), storage.writing(folder, overwrite=True) as draft:
        current = Atlas(folder)
        _extend(current, _unseen(current, read_new(current, source, ImageJob(resume, current), **options)), draft)
    return Atlas(folder)


def _unseen(atlas: Atlas, new: Profiles) -> Profiles:
    if PLATE not in new.metadata or PLATE not in atlas.roles.plate:
        raise InputError("Plates can be added only if both they and the atlas have a Metadata_Plate column.")
    plates, held = describe_plates(new, atlas.index.features.tolist()), atlas.table(f"{storage.INDEX}/plates")
    copy, namesake = recognise(plates, held)
    if (clash := (namesake >= 0) & (copy < 0)).any():
        raise InputError(
            f"The atlas already has a plate named {listing(plates['name'][clash], 4)}, with other values or wells. "
            "Stored plates never change: give this one another Metadata_Plate, or build the atlas again."
        )
    if (copy >= 0).any():
        announce([Note("info", "Plates that the atlas already holds are skipped", tuple(plates["name"][copy >= 0]))])
    if (copy >= 0).all():
        raise _NothingNew
    return new.take(np.flatnonzero(copy[new.design.plate] < 0))


def _extend(atlas: Atlas, raw: Profiles, draft: Path) -> None:
    mapped, manifest, index = map_in(atlas, raw), atlas.manifest, atlas.index
    parts = [*manifest["parts"], part_name(len(manifest["parts"]))]
    stored = like_first_part(mapped.profiles, atlas.path / storage.PROFILES / parts[0])
    write_profiles(stored, draft / storage.PROFILES / parts[-1])
    identities = [
        atlas.table(f"{storage.INDEX}/plates"),
        describe_plates(raw, index.features.tolist()).assign(fitted=False),
    ]
    write_table(pd.concat(identities), draft / storage.INDEX / "plates.parquet")

    quality = plate_quality(raw)
    announce(findings := quality_notes(raw, quality))
    earlier = (Note(note["kind"], note["reason"], tuple(note["items"])) for note in manifest["notes"])
    wells = appended(atlas.profiles, mapped.profiles)
    roles = replace(wells.roles, plate=plate_columns(wells.metadata, wells.roles.batch))
    wells = replace(wells, roles=roles, notes=tuple(dict.fromkeys([*earlier, *mapped.profiles.notes, *findings])))
    plates = pd.concat([atlas.plates, quality.merge(mapped.alignment, "left", "plate")], ignore_index=True)
    before = Before.restore(atlas.arrays("before")).extended(raw, len(wells))
    manifest = manifest | {"parts": parts, "inputs": manifest["inputs"] + checksums(raw.files)}
    manifest |= store_images(raw, draft, len(parts) - 1, manifest.get("images"))
    write_results(draft, wells, atlas.recipe, _pooled_patterns(index, mapped), plates, before, manifest)


def _pooled_patterns(index: Index, mapped: Mapped) -> pd.DataFrame:
    """The mean over old and new wells."""
    new, design = mapped.patterns, mapped.profiles.design
    wells = pd.Series(design.label_names[design.label[design.label >= 0]]).value_counts()[new.index].to_numpy()
    rows, means = index.rows_of(new.index.to_series()), np.array(index.patterns)
    known = rows >= 0
    share = (wells[known] / (wells[known] + index.table["n_wells"].to_numpy()[rows[known]]))[:, None]
    means[rows[known]] = (1 - share) * means[rows[known]] + share * new.to_numpy()[known]
    return pd.concat([pd.DataFrame(means, index.table[KEY], new.columns), new[~known]])
