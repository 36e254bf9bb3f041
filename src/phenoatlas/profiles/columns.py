"""Tell features from metadata and bookkeeping, by a column's name."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.names import COUNT_KEYS, DOSE_KEYS, PLATE, PREFIX, WELL, key, matching
from phenoatlas.profiles.table import Note

MOST_COLUMNS = 100_000

# All `_KEYS` are matched in full against `key(column)`, best first. CellProfiler and pandas joins add the suffixes.
PLATE_KEYS = ("plate", "(assay)?(plate)?barcode", "plate(id|name|number|no)", "plate(dapi|dna|hoechst|x|y)")
WELL_KEYS = ("well", "well(position|pos|id|name|location)", "well(dapi|dna|hoechst|x|y)")
ROW_KEYS, COLUMN_KEYS = ("(well|plate)?row",), ("(well|plate)?col(umn)?",)
SITE_KEYS = ("(site|field|fov)(id|number|x|y)?",)
TIME_KEYS = ("time(point)?",)
TREATMENT_KEYS = (
    "jcp2022|broadsample|pert(urbation|iname|id|name)|(compound|drug|treatment|sample)(id|name)?",
    "gene(name|symbol)?|symbol|guide|sgrna|sirna|condition|genotype|label|(control|pert)type",
)
_OTHER_KEYS = (
    "source|lab|batch(id|number|name)?|platemap(name)?|rep(licate)?(id|number)?|run|experiment|day|date|hours?",
    "id|name|cell(line|type)|donor|patient|passage|group|class|moa|target|(is)?control|pubchemcid|sitecount",
)
_METADATA_KEY = re.compile(
    "|".join(
        PLATE_KEYS + WELL_KEYS + ROW_KEYS + COLUMN_KEYS + SITE_KEYS + TIME_KEYS + TREATMENT_KEYS + _OTHER_KEYS
    ) + "|" + "|".join(DOSE_KEYS + COUNT_KEYS)
)  # fmt: skip
_PREFIXED = re.compile(r"(image_)?metadata[_ .]", re.I)
_METADATA_NAME = re.compile(r"^(image_)?count_|[_ ]id$|^(dose|conc|concentration|time)[_ (\[]", re.I)
_NOT_MORPHOLOGY = {
    "no name, or a row number": r"^(unnamed: \d+|__index_level_\d+__|index|level_\d+|)$",
    "object numbers and links between objects": (
        r"(image|table|object)_?number|(^|_)parent_|(^|_)children_(cells|cytoplasm|nuclei)_count$"
    ),
    "positions in the image": (
        r"(^|_)location_|(^|_)(center|centroid)[_-][xyz012]$|boundingboxm(in|ax)imum_|^(pos(ition)?_?)?[xyz]$"
    ),
    "records of the image analysis run": (
        r"^(image_)?(executiontime|moduleerror|filename|pathname|url|md5digest|imageset|group)_"
        r"|^image_(height|width|scaling|series|frame|channel)_"
    ),
}
_DROPPED = {reason: re.compile(pattern, re.I) for reason, pattern in _NOT_MORPHOLOGY.items()}


@dataclass(frozen=True)
class Columns:
    """Column numbers by kind. A `measured` column is a feature if it holds numbers, and metadata if not."""

    metadata: tuple[int, ...]
    measured: tuple[int, ...]
    notes: tuple[Note, ...]


def why_dropped(name: str) -> str | None:
    """The reason a column of this name is bookkeeping, if it is."""
    return next((reason for reason, pattern in _DROPPED.items() if pattern.search(name)), None)


def is_metadata(name: str) -> bool:
    # Image numbers lead from a cell to its well.
    return bool(
        _PREFIXED.match(name)
        or _METADATA_NAME.search(name)
        or _METADATA_KEY.fullmatch(short := key(name))
        or short in ("imagenumber", "tablenumber")
    )


@lru_cache(maxsize=16)
def sort_columns(names: tuple[str, ...], keep: tuple[str, ...] = ()) -> Columns:
    """Sort a table's columns; those named in `keep` are metadata."""
    if len(names) > MOST_COLUMNS:
        raise InputError(f"it has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"more than one column is named {listing(repeated, 4)}. Rename or remove the repeats.")
    kept = set(map(key, keep))
    metadata, measured = [], []
    dropped: dict[str, list[str]] = {}
    for number, name in enumerate(names):
        if is_metadata(name) or (kept and key(name) in kept):
            metadata.append(number)
        elif reason := why_dropped(name):
            dropped.setdefault(reason, []).append(name or f"column {number + 1}")
        else:
            measured.append(number)
    notes = tuple(Note("dropped columns", reason, tuple(items)) for reason, items in dropped.items())
    return Columns(tuple(metadata), tuple(measured), notes)


@lru_cache(maxsize=16)
def standard_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Metadata columns' names with the prefix, the best plate and well columns under their fixed names."""
    chosen: dict[str, str] = {}
    for standard, keys in ((PLATE, PLATE_KEYS), (WELL, WELL_KEYS)):
        if found := matching(sorted(names, key=lambda name: name != standard), keys):
            chosen[found[0]] = standard
    taken = set(chosen.values())
    for name in sorted(names, key=lambda name: not name.startswith(PREFIX)):
        if name not in chosen:
            prefix = _PREFIXED.match(name) or re.match("Image_(?=Count_)", name)
            standard = PREFIX + name[prefix.end() if prefix else 0 :]
            while standard in taken:
                standard += "_2"
            chosen[name] = standard
            taken.add(standard)
    return tuple(chosen[name] for name in names)


@lru_cache(maxsize=16)
def is_single_cell(names: tuple[str, ...]) -> bool:
    """Whether a row is a cell. Well tables often keep a mean `Cells_Number_Object_Number`, but no image number."""
    numbers = [key(name) for name in names if "number" in name.lower()]
    return "objectnumber" in numbers or (
        "imagenumber" in numbers and any(name.endswith("numberobjectnumber") for name in numbers)
    )


def quantities(names: Sequence[str]) -> list[str]:
    """The metadata columns that hold numbers: doses and cell counts."""
    return list(dict.fromkeys(matching(names, DOSE_KEYS + COUNT_KEYS)))
