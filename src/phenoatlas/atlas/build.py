"""The main job: from profiles to an atlas."""

import hashlib
import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from phenoatlas import __version__
from phenoatlas.atlas import storage
from phenoatlas.atlas.atlas import Atlas
from phenoatlas.atlas.jobs import PathLike, ScreenOptions, announce, apply_recipe, load
from phenoatlas.atlas.plan import plan
from phenoatlas.atlas.recipe import Recipe
from phenoatlas.metrics.caveats import caveats
from phenoatlas.metrics.consistency import consistency
from phenoatlas.metrics.hits import Scores, check_fdr, gather, ranked, score_contexts
from phenoatlas.prepare.consensus import Consensus, check_consensus
from phenoatlas.prepare.consensus import consensus as combine_replicates
from phenoatlas.prepare.context import responses
from phenoatlas.prepare.quality import plate_quality, quality_notes
from phenoatlas.profiles.annotation_names import GENE_KEYS, GUIDE_KEYS, MECHANISM_KEYS
from phenoatlas.profiles.blocks import fill, parallel
from phenoatlas.profiles.groups import unit
from phenoatlas.profiles.names import matching, require
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.write import write_profiles, write_table
from phenoatlas.progress import working
from phenoatlas.report.page import Screen, render
from phenoatlas.search.lookup import label_names, name_table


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
    with storage.writing(folder, overwrite) as draft:
        raw = load(source, need_label=True, **options)
        by = require(raw.metadata, by, "--by") if by else None
        recipe = plan(raw, method, seed)
        corrected = apply_recipe(raw, recipe)
        with working("Calling hits"):
            contexts = score_contexts(corrected, fdr, seed)
            perturbations = combine_replicates(responses(corrected), consensus)
            labels = pd.concat(map(_with_distinctiveness, contexts), ignore_index=True)
            tables = {"hits": ranked(labels), "plates": plate_quality(raw)}
            tables |= _annotation_tables(contexts, perturbations, by, fdr, seed)
        findings = [*quality_notes(raw, tables["plates"]), *caveats(contexts)]
        announce(findings)
        corrected = corrected.noting(*findings)
        with working("Drawing the report"):
            screen = Screen(folder.resolve().name, raw, corrected, recipe.describe(), tables, labels, fdr, seed)
            (draft / storage.REPORT).write_text(render(screen), encoding="utf-8")
        with working("Writing the atlas"):
            write_profiles(corrected, draft / storage.PROFILES / "part-00000.parquet")
            for name, table in tables.items():
                write_table(table, draft / f"{name}.parquet")
            _write_index(draft / storage.INDEX, corrected, perturbations, labels)
            recipe.save_state(draft / storage.STATE)
            settings = {"consensus": consensus, "fdr": fdr, "seed": seed, "tables": list(tables)}
            manifest = _manifest(corrected, recipe) | settings | {"summary": screen.headline}
            (draft / storage.MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    return Atlas(folder)


def _with_distinctiveness(scores: Scores) -> pd.DataFrame:
    table = scores.activity
    if scores.controlled:
        distinct = scores.distinctiveness
        replicated = distinct["mean_average_precision"].notna()
        table = table.assign(
            distinctiveness=distinct["mean_average_precision"],
            distinct=distinct["active"] & table["active"] & replicated,
        )
    return scores.annotated(table)


def _annotation_tables(
    contexts: list[Scores], perturbations: Profiles, by: str | None, fdr: float, seed: int
) -> dict[str, pd.DataFrame]:
    annotations, tables = perturbations.metadata, {}
    # In a compound screen `gene` is the target, and compounds are not replicates of it.
    genes = matching(annotations, GENE_KEYS) if matching(annotations, GUIDE_KEYS) else []
    column = by or next((gene for gene in genes if gene not in perturbations.roles.label), None)
    if column and (by or all(column in scores.labels for scores in contexts)):
        tables["rollup"] = gather(contexts, lambda scores: scores.roll_up(column))
    shared = [
        name for name in matching(annotations, MECHANISM_KEYS) if name not in (*genes, *perturbations.roles.label)
    ]
    found = [consistency(perturbations, by=name, fdr=fdr, seed=seed) for name in shared[:2]]
    if found := [table for table in found if len(table)]:
        tables["consistency"] = pd.concat(found, ignore_index=True)
    return tables


def _write_index(folder: Path, wells: Profiles, perturbations: Profiles, labels: pd.DataFrame) -> None:
    calls = labels.filter(["active", "q_value", "effect_size", "toxic", "n_wells"])
    columns = [pd.DataFrame({"match": label_names(wells)}), perturbations.metadata, calls]
    write_table(pd.concat(columns, axis=1), folder / "perturbations.parquet")
    write_table(name_table(wells), folder / "names.parquet")
    np.save(folder / "vectors.npy", fill(perturbations.matrix.shape, lambda part: unit(perturbations.matrix[part])))


def _manifest(corrected: Profiles, recipe: Recipe) -> dict[str, Any]:
    def checksum(path: Path) -> dict[str, str]:
        with path.open("rb") as file:
            return {"file": str(path), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}

    return {
        "format_version": storage.FORMAT_VERSION,
        "versions": {"phenoatlas": __version__} | {name: version(name) for name in ("numpy", "pandas", "scipy")},
        "wells": len(corrected),
        "features": len(corrected.features),
        "parts": ["part-00000.parquet"],
        "roles": asdict(corrected.roles),
        "method": recipe.name,
        "recipe": recipe.describe(),
        "inputs": parallel(checksum, corrected.files),
        "notes": [asdict(note) for note in corrected.notes],
    }
