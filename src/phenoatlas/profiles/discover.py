"""Find the profile tables among files, globs and folders."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.singlecell import FIELD, IMAGE_TABLE
from phenoatlas.profiles.table import Note
from phenoatlas.profiles.text import DELIMITED, WORKBOOKS, extension, stem

SQLITE = (".sqlite", ".sqlite3", ".db")
# Where one table lies in several formats, the first of these is read.
FORMATS = (".parquet", ".pq", ".h5ad", *DELIMITED, *WORKBOOKS, *SQLITE, ".npz")
_CELLS = "single cells"
_RECIPE_FOLDERS = ("profiles", "backend")
_SIDE_FOLDER = re.compile(r"(?i)(external_)?metadata|plate_?maps?|load_data(_csv)?")
_SIDE_FILE = re.compile(r"(?i).*plate[-_ ]?map.*|load_data.*|readme.*|licen[cs]e.*")
_LEVEL = re.compile(r"(?i)(.+?)_((?:augmented|annotated|normali[sz]ed|feature_select|spheri[sz]ed|consensus).*)")
_GENERIC = re.compile(r"(?i)(well_?)?(profiles?|features|results?|data)|per_well|defaultdb")


@dataclass(frozen=True)
class Entry:
    """A table to read: one file, or the many files of single-cell output under `path`."""

    path: Path
    files: tuple[Path, ...]
    # What to call the plate if the table does not say.
    plate: str | None
    # The folder above the plate's own, and whether the layout says that it is a batch.
    folder: str = ""
    is_batch: bool = False
    # It was found in a folder, so it may be something other than profiles.
    optional: bool = False
    level: str = ""


@dataclass
class Found:
    entries: list[Entry] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    barcode_maps: list[Path] = field(default_factory=list)

    def skip(self, reason: str, paths: Sequence[Path]) -> None:
        if paths:
            self.notes.append(Note("skipped files", reason, tuple(map(str, paths))))


def walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """The visible files under a folder, sorted, and the atlases that were passed over."""
    files, atlases, seen = [], [], set()

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: it cannot be read ({error.strerror}).")

    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(root)
        if (real := here.resolve()) in seen or "atlas.json" in names:
            atlases += [here] * (real not in seen)
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        files += [here / name for name in names if not name.startswith((".", "~$"))]
    return sorted(files), atlases


def is_barcode_map(path: Path) -> bool:
    return bool(re.search(r"(?i)barcode.?platemap", path.name))


def _entry(file: Path, optional: bool) -> Entry:
    named = _LEVEL.fullmatch(stem(file))
    plate, level = (named[1], named[2].lower()) if named else (stem(file), "")
    folder = file.absolute().parent
    if _GENERIC.fullmatch(plate) and folder.name:
        plate = folder.name
    own_folder = bool(folder.name) and plate.startswith(folder.name)
    batch = folder.parent if own_folder and folder.parent.name.lower() not in _RECIPE_FOLDERS else folder
    is_batch = batch != folder and batch.parent.name.lower() in _RECIPE_FOLDERS
    return Entry(file, (file,), plate, batch.name, is_batch, optional, level)


def _cell_output(path: Path, files: list[Path], optional: bool) -> Entry:
    # The recipe keeps CellProfiler's files in <batch>/<plate>/analysis/<field>.
    plate = path.absolute().parent if path.name == "analysis" or path.is_file() else path.absolute()
    field = FIELD.search(files[0].parent.name)
    name = field["plate"] if field and field["plate"] else plate.name
    is_batch = path.name == "analysis" and plate.parent.parent.name == "analysis"
    return Entry(path, tuple(files), name, plate.parent.name, is_batch, optional, _CELLS)


def _dataset(folder: Path, plate: str | None) -> list[Entry]:
    parts = [file for file in walk(folder)[0] if extension(file) == ".parquet" and not file.name.startswith("_")]
    if not parts:
        raise InputError(f"{folder} holds no Parquet files.")
    return [Entry(part, (part,), plate) for part in parts]


def _entries(files: list[Path], optional: bool, found: Found) -> list[Entry]:
    """An entry a file, but one for all of a plate's CellProfiler tables or DeepProfiler arrays."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for file in files:
        by_folder[file.parent].append(file)
    exports: dict[Path, list[Path]] = defaultdict(list)
    for folder, group in by_folder.items():
        tables = [file for file in group if extension(file) in DELIMITED and not _SIDE_FILE.fullmatch(stem(file))]
        image = next((file for file in tables if IMAGE_TABLE.fullmatch(stem(file))), None)
        tables = [file for file in tables if image and file.name.startswith(stem(image)[: -len("image")])]
        if any(re.search(r"(?i)(cell|nucle|cytoplasm|object)[a-z]*$", stem(file)) for file in tables):
            exports[folder.parent if FIELD.search(folder.name) else folder] += tables
    logs = [file for group in exports.values() for file in group if re.search("Experiment$|relationships$", stem(file))]
    found.skip("CellProfiler's record of its run", logs)
    taken = {file for group in exports.values() for file in group}
    entries = [_cell_output(path, sorted(set(group).difference(logs)), optional) for path, group in exports.items()]
    if arrays := [file for file in files if extension(file) == ".npz"]:
        entries.append(_cell_output(Path(os.path.commonpath([file.absolute() for file in arrays])), arrays, optional))
    entries += [_entry(file, optional) for file in files if file not in taken and extension(file) != ".npz"]
    order = {file: number for number, file in enumerate(files)}
    return sorted(entries, key=lambda entry: order[entry.files[0]])


def _level(entry: Entry) -> str:
    """Annotation changes no value, so an annotated plate is at the level of a bare one."""
    return "" if entry.level in ("augmented", "annotated") else entry.level


def _one_level(entries: list[Entry], found: Found) -> list[Entry]:
    """The entries at the level that the most plates have, and of such levels the least processed."""
    marked = tuple({str(entry.plate) for entry in entries if entry.level})
    patterns = {re.sub(r"\d+", "0", name) for name in marked}
    plates: dict[str, set[tuple[str, str]]] = defaultdict(set)
    ranked = set()
    for entry in entries:
        # A file with no level in its name, and a name unlike the plates', may be any table at all.
        name = str(entry.plate)
        if name.startswith(marked) or re.sub(r"\d+", "0", name) in patterns:
            plates[_level(entry)].add((entry.folder, name))
            ranked.add(entry.path)
    every = set().union(*plates.values())
    if len(plates) > 1 and (entries[0].optional or sum(map(len, plates.values())) > len(every)):
        steps = ("consensus", "spher", "feature_select", "normal")

        def cost(level: str) -> tuple[object, ...]:
            return (
                level == _CELLS,
                -len(plates[level]),
                *(step in level for step in steps),
                "negcon" not in level,
                level,
            )

        best = min(plates, key=cost)
        others = {entry.path for entry in entries if entry.path in ranked and _level(entry) != best}
        found.skip("another processing level", sorted(others))
        entries = [entry for entry in entries if entry.path not in others]
        used = [name for _, name in plates[best]]
        if lost := sorted(
            {name for _, name in every - plates[best] if not any(u.startswith(name + "_") for u in used)}
        ):
            found.notes.append(Note("warning", "Left out, as they are not at the processing level used", tuple(lost)))
    entries = _one_form(entries, found)
    levels = [entry for entry in entries if entry.path in ranked or entry.is_batch or len(plates) > 1]
    if names := sorted({entry.level or "as aggregated" for entry in levels}):
        mixed = len(set(map(_level, levels))) > 1
        found.notes.append(Note("warning" if mixed else "info", f"Processing level: {', '.join(names)}"))
    return entries


def _one_form(entries: list[Entry], found: Found) -> list[Entry]:
    """Of a plate's files at one level, the annotated one, in the format that is quickest to read."""
    forms: dict[tuple[object, ...], list[Entry]] = defaultdict(list)
    for entry in entries:
        forms[entry.path.parent, entry.plate, _level(entry), entry.optional or extension(entry.path)].append(entry)
    chosen = [min(same, key=lambda e: (not e.level, FORMATS.index(extension(e.files[0])))) for same in forms.values()]
    used = {entry.path for entry in chosen}
    found.skip("the same plate in another form", [entry.path for entry in entries if entry.path not in used])
    return chosen


def _folder(folder: Path, exclude: Collection[Path], found: Found) -> list[Entry]:
    if (folder / "atlas.json").exists():
        return _dataset(folder / "profiles.parquet", None)
    if extension(folder) == ".parquet":
        return _dataset(folder, None if folder.name == "profiles.parquet" else stem(folder))
    files, atlases = walk(folder)
    found.skip("an atlas", atlases)
    found.barcode_maps += filter(is_barcode_map, files)
    found.skip("not a table", [file for file in files if extension(file) not in FORMATS])
    tables = [file for file in files if extension(file) in FORMATS and not (exclude and file.resolve() in exclude)]
    side = {
        file
        for file in tables
        if _SIDE_FILE.fullmatch(stem(file)) or any(map(_SIDE_FOLDER.fullmatch, file.relative_to(folder).parts[:-1]))
    }
    found.skip("plate maps and other metadata, not profiles", sorted(side))
    tables = [file for file in tables if file not in side]
    for name in _RECIPE_FOLDERS:
        # Either is the folder's own or, as in the Cell Painting Gallery, under `workspace`.
        homes = (folder / name, folder / "workspace" / name)
        if inside := [file for file in tables if any(map(file.is_relative_to, homes))]:
            found.skip(f"outside the {name} folder", sorted(set(tables).difference(inside)))
            tables = inside
            break
    if not tables:
        raise InputError(f"{folder} holds no profile tables. These kinds of file are read: {listing(FORMATS, 20)}.")
    entries = _entries(tables, True, found)
    for number, entry in enumerate(entries):
        # profiles/<batch>/<plate>.csv, with no folder for each plate.
        parent = entry.path.parent
        if parent != folder and parent.parent.name == "profiles" and not stem(entry.path).startswith(parent.name):
            entries[number] = replace(entry, is_batch=True)
    return _one_level(entries, found)


def expand(pattern: Path) -> list[Path]:
    """A path that exists, or what it matches as a glob."""
    path = pattern.expanduser()
    # Unlike Path.exists, this does not raise for a name that is too long or a folder that is locked.
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    if matches := sorted(map(Path, glob.glob(str(path), recursive=True))):  # noqa: PTH207
        return matches
    raise InputError(
        f"{pattern}: no file matches." if re.search(r"[*?\[]", str(path)) else f"{pattern}: no such file or folder."
    )


def discover(paths: Sequence[Path], exclude: Collection[Path] = ()) -> Found:
    """The tables that these paths stand for, in the order given and each once; `exclude` holds resolved paths."""
    found = Found()
    named = [path for pattern in paths for path in expand(pattern)]
    files = [path for path in named if not path.is_dir()]
    for file in files:
        if extension(file) not in FORMATS:
            raise InputError(f"{file}: profiles are read from these kinds of file: {listing(FORMATS, 20)}.")
    loose = {entry.files[0]: entry for entry in _one_level(_entries(files, False, found), found)} if files else {}
    seen = set()
    for path in named:
        for entry in _folder(path, exclude, found) if path.is_dir() else [loose[path]] if path in loose else []:
            if (real := entry.files[0].resolve()) in seen:
                found.skip("given twice", [entry.path])
            else:
                seen.add(real)
                found.entries.append(entry)
    # The recipe's maps lie beside its profiles folder, wherever below that the user pointed.
    for root in dict.fromkeys(
        e.path.absolute().parents[3] for e in found.entries if e.is_batch and len(e.path.absolute().parents) > 3
    ):
        if (root / "metadata").is_dir():
            found.barcode_maps += filter(is_barcode_map, walk(root / "metadata")[0])
    found.barcode_maps = list({file.resolve(): file for file in found.barcode_maps}.values())
    return found
