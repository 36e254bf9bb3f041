"""The main job: from profiles to an atlas."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np

from phenoatlas.atlas import storage
from phenoatlas.atlas.alignment import control_noise
from phenoatlas.atlas.atlas import Atlas
from phenoatlas.atlas.consensus import Prepared
from phenoatlas.atlas.identity import describe_plates, fingerprints
from phenoatlas.atlas.imaging import ImageJob, resuming, store_images
from phenoatlas.atlas.jobs import PathLike, ScreenOptions, announce, apply_recipe, load
from phenoatlas.atlas.parts import as_first_part, part_name
from phenoatlas.atlas.plan import plan
from phenoatlas.atlas.recipe import Recipe
from phenoatlas.atlas.results import checksums, write_results
from phenoatlas.metrics.hits import check_fdr
from phenoatlas.prepare.consensus import Consensus, check_consensus
from phenoatlas.prepare.quality import plate_quality, quality_notes
from phenoatlas.profiles.names import require
from phenoatlas.profiles.write import write_profiles, write_table
from phenoatlas.report.before import Before


def build_atlas(
    source: Any,
    out: PathLike,
    *,
    method: str | Recipe = "auto",
    consensus: Consensus = "median",
    by: str | None = None,
    fdr: float = 0.05,
    seed: int = 0,
    overwrite: bool = False,
    **options: Unpack[ScreenOptions],
) -> Atlas:
    """Correct a screen, call its hits, index it and write its report, all into the folder `out`.

    `by` names a column to roll hits up to; the genes of a guide screen are rolled up without it.
    """
    folder = Path(out).expanduser()
    check_fdr(fdr)
    check_consensus(consensus)
    with resuming(folder) as resume, storage.writing(folder, overwrite) as draft:
        raw = load(source, need_label=True, images=ImageJob(resume), **options)
        by = require(raw.metadata, by, "--by") if by else None
        recipe, prepared, plates = plan(raw, method, seed), Prepared(), plate_quality(raw)
        corrected = apply_recipe(raw, recipe, prepared)
        announce(findings := quality_notes(raw, plates))
        write_profiles(as_first_part(corrected), draft / storage.PROFILES / part_name(0))
        recipe.save_state(draft / storage.STATE)
        index = draft / storage.INDEX
        write_table(describe_plates(raw).assign(fitted=True), index / "plates.parquet")
        write_table(fingerprints(raw, list(prepared.patterns)), index / "wells.parquet")
        noise = np.median(noise) if len(noise := control_noise(corrected).dropna()) else np.nan
        np.savez(index / "reference.npz", noise=noise, correlations=prepared.correlations)
        settings = {"method": recipe.name, "consensus": consensus, "by": by, "fdr": fdr, "seed": seed}
        manifest = settings | {"parts": [part_name(0)], "inputs": checksums(raw.files)} | store_images(raw, draft, 0)
        before = Before.of(raw, corrected)
        write_results(draft, corrected.noting(*findings), recipe, prepared.patterns, plates, before, manifest)
    return Atlas(folder)
