"""Choose JUMP plates from the consortium's tables, and say what is in their wells."""

import http.client
import io
import logging
import os
import re
import urllib.error
import urllib.request
import zlib
from pathlib import Path

import pandas as pd

from phenoatlas.datasets import scenarios
from phenoatlas.datasets.catalogue import PLACE, Plate, narrow, require_columns
from phenoatlas.datasets.scenarios import JCP, MICROSCOPE, PERT_TYPE, PLATE_TYPE, SOURCE
from phenoatlas.errors import InputError
from phenoatlas.profiles.names import BATCH, PLATE, WELL
from phenoatlas.profiles.wells import standard_wells

log = logging.getLogger("phenoatlas")
PROJECT = "cpg0016-jump"
# The tables are not in the bucket. One fixed commit keeps a selection the same from year to year.
TABLES = "https://github.com/jump-cellpainting/datasets/raw/016e865fa0691244e0860943e41c7d6a88ed2580/metadata"
_GENE = ["Metadata_Symbol", "Metadata_NCBI_Gene_ID"]


class Tables:
    """The metadata tables, in a folder or under a web address."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = str(location).rstrip("/")
        self.on_web = bool(re.match("https?://", self.location))

    def _bytes(self, name: str) -> bytes | None:
        if not self.on_web:
            path = Path(self.location, name).expanduser()
            return path.read_bytes() if path.is_file() else None
        try:
            with urllib.request.urlopen(f"{self.location}/{name}", timeout=60) as answer:
                return answer.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == 404:
                return None
            raise InputError(
                f"{self.location}/{name} cannot be fetched: {getattr(error, 'reason', error)}. Check the network, or "
                "give --tables the metadata folder of a clone of jump-cellpainting/datasets."
            ) from error

    def read(self, name: str, columns: list[str], needed_for: str | None = None) -> pd.DataFrame:
        """A table as text. One that is needed only for some annotation may be absent, and is then empty."""
        if (data := self._bytes(name)) is None:
            if needed_for is None:
                raise InputError(f"{self.location} has no {name}. --tables names JUMP's metadata folder.")
            log.warning("%s has no %s, so the wells get no %s.", self.location, name, needed_for)
            return pd.DataFrame(columns=columns, dtype=object)
        try:
            packing = "gzip" if name.endswith(".gz") else None
            table = pd.read_csv(
                io.BytesIO(data), dtype=object, compression=packing, keep_default_na=False, na_values=""
            )
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise InputError(f"{self.location}/{name} is damaged: {str(error).strip()}.") from error
        require_columns(table, name, columns)
        return table


def _source_name(source: str) -> str:
    return f"source_{source}" if source.isdigit() else source


def _perturbations(tables: Tables, ids: pd.Series) -> pd.DataFrame:
    """A row for each id: its part in the design, and its structure or gene."""
    index = pd.Index(ids.dropna().unique(), name=JCP)
    controls = tables.read("perturbation_control.csv", [JCP, PERT_TYPE, "Metadata_Name"], "genetic controls")
    compounds = tables.read("compound.csv.gz", [JCP], "structures")
    genes = pd.concat([tables.read(f"{kind}.csv.gz", [JCP, *_GENE], f"{kind} genes") for kind in ("orf", "crispr")])
    parts = [controls[[JCP, PERT_TYPE, "Metadata_Name"]], compounds, genes[[JCP, *_GENE]]]
    table = pd.concat([part.drop_duplicates(JCP).set_index(JCP).reindex(index) for part in parts], axis=1)
    known = scenarios.DROPPED_WELLS | {scenarios.DMSO: "negcon"} | dict.fromkeys(scenarios.POSITIVE_CONTROLS, "poscon")
    return table.assign(
        **{PERT_TYPE: table[PERT_TYPE].where(table[PERT_TYPE].notna(), [known.get(i, "trt") for i in index])}
    )


def _why_dropped(columns: dict[str, str], wells: pd.DataFrame) -> str | None:
    kind = columns[PLATE_TYPE]
    if kind != scenarios.TARGET2 and columns[BATCH] in scenarios.DROPPED_BATCHES.get(columns[SOURCE], ()):
        return "the paper keeps only the TARGET2 plates of this batch"
    if wells.empty:
        return "not in the well table"
    if kind == scenarios.COMPOUND and not (wells[JCP] == scenarios.DMSO).any():
        return "a compound plate with no DMSO"
    return "no treated or control wells" if wells[JCP].isin(scenarios.DROPPED_WELLS).all() else None


def _plate(columns: dict[str, str], wells: pd.DataFrame, keep_all: bool) -> Plate:
    if keep_all:
        return Plate(PROJECT, columns, wells, [])
    if reason := _why_dropped(columns, wells):
        return Plate(PROJECT, columns, None, [("plate", "", reason)])
    reasons = wells[JCP].fillna("JCP2022_UNKNOWN").map(scenarios.DROPPED_WELLS).dropna()
    dropped = [("well", *pair) for pair in zip(wells[WELL][reasons.index], reasons, strict=True)]
    return Plate(PROJECT, columns, wells.drop(reasons.index), dropped, keeps_unlisted=False)


def select_jump(
    location: str | os.PathLike[str], scenario: int | None, wanted: dict[str, list[str]], keep_all: bool = False
) -> list[Plate]:
    """The plates of a scenario, or of all JUMP, that have the wanted values."""
    design = None if scenario is None else scenarios.find_scenario(scenario)
    if design is None and not any(wanted.values()):
        raise InputError("Say which plates: --scenario, --source, --plate-type, --batch or --plate.")
    tables = Tables(location)
    plates = tables.read("plate.csv.gz", [*PLACE, PLATE_TYPE])[[*PLACE, PLATE_TYPE]].drop_duplicates()
    if design:
        sources = [source.name for source in design.sources]
        plates = plates[plates[SOURCE].isin(sources) & plates[PLATE_TYPE].isin(design.plate_types)]
    plates = narrow(plates, wanted | {SOURCE: list(map(_source_name, wanted.get(SOURCE, [])))})
    scopes = tables.read("microscope_config.csv", [SOURCE, "Metadata_Microscope_Name"], "microscope")
    microscope = dict(zip(scopes[SOURCE].map(_source_name), scopes["Metadata_Microscope_Name"], strict=True))

    wells = tables.read("well.csv.gz", [SOURCE, PLATE, WELL, JCP])
    wells = wells.loc[wells[PLATE].isin(plates[PLATE]), [SOURCE, PLATE, WELL, JCP]]
    wells = wells.assign(**{WELL: standard_wells(wells[WELL].to_numpy())}).drop_duplicates()
    if len(clashes := wells[wells.duplicated([SOURCE, PLATE, WELL])]):
        raise InputError(f"well.csv.gz gives two perturbations for {' '.join(clashes[[PLATE, WELL]].iloc[0])}.")
    rows = wells.groupby([SOURCE, PLATE]).indices
    wells = wells[[WELL, JCP]].join(_perturbations(tables, wells[JCP]), on=JCP)
    chosen = []
    for columns in plates.sort_values(PLACE).to_dict("records"):
        if name := microscope.get(columns[SOURCE]):
            columns[MICROSCOPE] = name
        chosen.append(_plate(columns, wells.iloc[rows.get((columns[SOURCE], columns[PLATE]), [])], keep_all))
    return chosen
