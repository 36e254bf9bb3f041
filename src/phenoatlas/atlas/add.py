"""Add plates to an atlas without moving what is there."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from phenoatlas.atlas import storage
from phenoatlas.atlas.atlas import Atlas
from phenoatlas.atlas.identity import describe_plates, fingerprints, namesakes, original
from phenoatlas.atlas.imaging import ImageJob, resuming, store_images
from phenoatlas.atlas.jobs import PathLike, ScreenOptions, announce
from phenoatlas.atlas.mapping import Mapped, map_in, read_new
from phenoatlas.atlas.parts import appended, like_first_part, part_name
from phenoatlas.atlas.results import checksums, write_results
from phenoatlas.errors import InputError, listing
from phenoatlas.prepare.quality import plate_quality, quality_notes
from phenoatlas.profiles.groups import first_rows
from phenoatlas.profiles.names import PLATE, WELL
from phenoatlas.profiles.roles import UNLABELLED, plate_columns
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.profiles.write import write_profiles, write_table
from phenoatlas.report.before import Before
from phenoatlas.search.index import KEY, Index

_BUILD_AGAIN = "Stored plates never change; to correct one, build the atlas again."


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
    """The plates that are not copies of a stored one or of each other."""
    if PLATE not in new.metadata or PLATE not in atlas.roles.plate:
        raise InputError("Plates can be added only if both they and the atlas have a Metadata_Plate column.")
    if any(note.reason == UNLABELLED for note in new.notes) and WELL not in atlas.roles.label:
        raise InputError("The new wells have no labels, and stored plates never change. See --platemap and --label.")
    held, copies = atlas.table(f"{storage.INDEX}/wells"), {}
    for name, plate in fingerprints(new, atlas.index.features.tolist()).groupby("plate", sort=False):
        if (found := original(plate, held)) is None:
            held = pd.concat([held, plate.assign(plate=f"{name} (new)")], ignore_index=True)
        elif found[1]:
            copies[name] = found[0]
        else:
            raise InputError(f"{name} has the values of {found[0]} under other labels. {_BUILD_AGAIN}")
    plates = describe_plates(new)
    fresh = ~plates["name"].isin(list(copies)).to_numpy()
    if (clash := fresh & (namesakes(plates, atlas.table(f"{storage.INDEX}/plates")) >= 0)).any():
        raise InputError(
            f"The atlas already has a plate named {listing(plates['name'][clash], 4)}, with other values or wells. "
            f"If this is another plate, give it another Metadata_Plate. {_BUILD_AGAIN}"
        )
    if copies:
        named = tuple(name if name == other else f"{name}, a copy of {other}" for name, other in copies.items())
        announce([Note("info", "Plates that the atlas already holds are skipped", named)])
    if not fresh.any():
        raise _NothingNew
    return new.take(np.flatnonzero(fresh[new.design.plate]))


def _extend(atlas: Atlas, raw: Profiles, draft: Path) -> None:
    mapped, manifest, index = map_in(atlas, raw), atlas.manifest, atlas.index
    quality = plate_quality(raw, atlas.plates).merge(mapped.alignment, "left", "plate")
    if atlas.roles.control and (lacking := (quality["n_controls"] == 0) & (quality["alignment"] != "good")).any():
        raise InputError(
            f"{listing(quality['plate'][lacking], 4)} cannot be aligned well enough to be stored, having no negative "
            "controls. Include them, or name them with --control COLUMN=VALUE."
        )
    announce(findings := quality_notes(raw, quality))
    parts = [*manifest["parts"], part_name(len(manifest["parts"]))]
    stored = like_first_part(mapped.profiles, atlas.path / storage.PROFILES / parts[0])
    write_profiles(stored, draft / storage.PROFILES / parts[-1])
    identities = {
        "plates": describe_plates(raw).assign(fitted=False),
        "wells": fingerprints(raw, index.features.tolist()),
    }
    for name, table in identities.items():
        write_table(
            pd.concat([atlas.table(f"{storage.INDEX}/{name}"), table]), draft / storage.INDEX / f"{name}.parquet"
        )

    earlier = (Note(note["kind"], note["reason"], tuple(note["items"])) for note in manifest["notes"])
    wells = appended(atlas.profiles, mapped.profiles)
    roles = replace(wells.roles, plate=plate_columns(wells.metadata, wells.roles.batch))
    wells = replace(wells, roles=roles, notes=tuple(dict.fromkeys([*earlier, *mapped.profiles.notes, *findings])))
    # A reused barcode lengthens every plate's name.
    names = np.split(wells.design.block_names[wells.design.block], [len(atlas.profiles)])
    tables = zip((atlas.plates, quality), (atlas.profiles, raw), names, strict=True)
    plates = pd.concat([_renamed(*each) for each in tables], ignore_index=True)
    before = Before.restore(atlas.arrays("before")).extended(raw, len(wells))
    manifest = manifest | {"parts": parts, "inputs": manifest["inputs"] + checksums(raw.files)}
    manifest |= store_images(raw, draft, len(parts) - 1, manifest.get("images"))
    write_results(draft, wells, atlas.recipe, _pooled_patterns(index, mapped), plates, before, manifest)


def _renamed(plates: pd.DataFrame, wells: Profiles, names: np.ndarray) -> pd.DataFrame:
    renamed = dict(zip(wells.design.block_names.tolist(), names[first_rows(wells.design.block)].tolist(), strict=True))
    return plates.assign(plate=[renamed.get(name, name) for name in plates["plate"]])


def _pooled_patterns(index: Index, mapped: Mapped) -> pd.DataFrame:
    """The mean over old and new wells."""
    new, design = mapped.patterns, mapped.profiles.design
    wells = pd.Series(design.label_names[design.label[design.label >= 0]]).value_counts()[new.index].to_numpy()
    rows, means = index.rows_of(new.index.to_series()), np.array(index.patterns)
    known = rows >= 0
    share = (wells[known] / (wells[known] + index.table["n_wells"].to_numpy()[rows[known]]))[:, None]
    means[rows[known]] = (1 - share) * means[rows[known]] + share * new.to_numpy()[known]
    return pd.concat([pd.DataFrame(means, index.table[KEY], new.columns), new[~known]])
