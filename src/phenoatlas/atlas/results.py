"""Score an atlas's wells, and write the hits, the index, the report and the manifest."""

import hashlib
import json
import uuid
from collections.abc import Iterable
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phenoatlas import __version__
from phenoatlas.atlas import storage
from phenoatlas.atlas.consensus import perturbations
from phenoatlas.atlas.jobs import announce
from phenoatlas.atlas.recipe import Recipe
from phenoatlas.metrics.caveats import caveats
from phenoatlas.metrics.consistency import consistency
from phenoatlas.metrics.hits import Scores, gather, ranked, score_contexts
from phenoatlas.prepare.consensus import consensus
from phenoatlas.prepare.context import from_controls
from phenoatlas.profiles.annotation_names import GENE_KEYS, GUIDE_KEYS, MECHANISM_KEYS
from phenoatlas.profiles.blocks import parallel
from phenoatlas.profiles.names import matching
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.write import write_table
from phenoatlas.progress import working
from phenoatlas.report.before import Before
from phenoatlas.report.page import Screen, render
from phenoatlas.search.index import Index
from phenoatlas.search.lookup import name_table


def write_results(
    draft: Path,
    wells: Profiles,
    recipe: Recipe,
    patterns: pd.DataFrame,
    plates: pd.DataFrame,
    before: Before,
    manifest: dict[str, Any],
) -> None:
    """`manifest` holds the settings, the parts and the inputs; the rest of it is filled in here."""
    fdr, seed, index = manifest["fdr"], manifest["seed"], draft / storage.INDEX
    with working("Calling hits"):
        contexts = score_contexts(wells, fdr, seed)
        labels = pd.concat(map(_with_distinctiveness, contexts), ignore_index=True)
        tables = {"hits": ranked(labels), "plates": plates} | _annotation_tables(wells, contexts, labels, manifest)
    announce(limits := caveats(contexts))
    with working("Drawing the report"):
        name, described = draft.parent.resolve().name, recipe.describe()
        screen = Screen(name, wells.noting(*limits), before, described, tables, labels, fdr, seed)
        page, kept = render(screen)
        (draft / storage.REPORT).write_text(page, encoding="utf-8")
    with working("Writing the atlas"):
        for name, table in (tables | {f"{storage.INDEX}/names": name_table(wells)}).items():
            write_table(table, draft / f"{name}.parquet")
        found = perturbations(wells, recipe, patterns, manifest["consensus"])
        calls = labels.filter(["active", "q_value", "effect_size", "toxic", "n_wells"])
        Index.of(replace(found, table=pd.concat([found.table, calls], axis=1))).save(index)
        np.savez(index / "before.npz", allow_pickle=False, **kept.arrays())
        current = {
            "format_version": storage.FORMAT_VERSION,
            "revision": uuid.uuid4().hex,
            "versions": {"phenoatlas": __version__} | {name: version(name) for name in ("numpy", "pandas", "scipy")},
            "summary": screen.headline,
            "wells": len(wells),
            "features": len(wells.features),
            "tables": list(tables),
            "roles": asdict(wells.roles),
            "recipe": described,
            "notes": list(map(asdict, wells.notes)),
            "caveats": list(map(asdict, limits)),
        }
        (draft / storage.MANIFEST).write_text(json.dumps(current | manifest | current, indent=1), encoding="utf-8")


def checksums(files: Iterable[Path]) -> list[dict[str, str]]:
    def checksum(path: Path) -> dict[str, str]:
        with path.open("rb") as file:
            return {"file": str(path), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}

    return parallel(checksum, files)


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
    wells: Profiles, contexts: list[Scores], labels: pd.DataFrame, settings: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    by, label, tables = settings["by"], wells.roles.label, {}
    # In a compound screen `gene` is the target, and compounds are not replicates of it.
    genes = matching(labels, GENE_KEYS) if matching(labels, GUIDE_KEYS) else []
    column = by or next((gene for gene in genes if gene not in label), None)
    if column and (by or all(column in scores.labels for scores in contexts)):
        tables["rollup"] = gather(contexts, lambda scores: scores.roll_up(column))
    if shared := [name for name in matching(labels, MECHANISM_KEYS) if name not in (*genes, *label)]:
        combined = consensus(from_controls(wells), settings["consensus"])
        named = [name for name in shared if name in combined.metadata][:2]
        found = [consistency(combined, by=name, fdr=settings["fdr"], seed=settings["seed"]) for name in named]
        if found := [table for table in found if len(table)]:
            tables["consistency"] = pd.concat(found, ignore_index=True)
    return tables
