"""`--pattern`: plate, well, site and channel from the names of files and folders."""

import re
from collections.abc import Sequence

import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.images.fields import SITE, TIME
from phenoatlas.images.listing import Listing, folder_of, name_of, plate_of, skipped, stem_of
from phenoatlas.profiles.joining import respelled
from phenoatlas.profiles.metadata import with_standard_names, with_standard_values
from phenoatlas.profiles.names import PLATE, PREFIX, WELL, key

_ANY = "[^/]+?"
_ROLES = {
    "channel": "channel|channel(number|name|id)|ch|wavelength|wave|stain",
    "z": "z|plane|slice|z(plane|index|step)",
    SITE: "site|field|fov",
    TIME: "t|time",
    WELL: "well",
    "Row": "(well)?row",
    "Column": "(well)?col(umn)?",
}
# Where a name has no separators, these decide where a part ends.
_SHAPES = {
    "channel": rf"\d+|[^\W\d_]+|{_ANY}",
    "z": r"\d+",
    SITE: rf"\d+|{_ANY}",
    TIME: rf"\d+|{_ANY}",
    WELL: rf"[Rr]\d+[Cc]\d+|[A-Za-z]{{1,2}}[-_ ]?\d{{1,3}}|{_ANY}",
    "Row": r"[A-Za-z]{1,2}|\d+",
    "Column": r"\d+",
}
_THUMBNAIL = re.compile(r"(?i)_thumb")


def _role(name: str) -> str:
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, key(name))), name)


def _from_template(template: str) -> str:
    seen: set[str] = set()

    def translate(found: re.Match[str]) -> str:
        name, width = found["name"], int(found["width"] or 0)
        if not name:
            if found[0] in "{}":
                raise re.error("a brace is not part of a {name}")
            return {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}.get(found[0], re.escape(found[0]))
        if name in seen:
            return f"(?P={name})"
        seen.add(name)
        letter = r"\d" if found["digits"] else "[^/]"
        shape = f"{letter}{{{width}}}" if width else r"\d+" if found["digits"] else _SHAPES.get(_role(name), _ANY)
        return f"(?P<{name}>{shape})"

    body = re.sub(
        r"\{(?P<name>\w+)(?::(?P<width>\d*)(?P<digits>d)?)?\}|\*\*/|.", translate, template.removeprefix("./")
    )
    ending = "" if re.search(r"\.[A-Za-z]+$", template) else r"(?:\.ome)?\.[A-Za-z]+"
    return f"(?i)(?:^|/){body}{ending}$"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A template such as `{well}_s{site}_{channel}.tif`, or a regular expression with named groups."""
    regular = re.sub(r"\(\?<(?=\w)", "(?P<", pattern)
    try:
        compiled = re.compile(regular if "(?P<" in regular else _from_template(pattern))
    except (re.error, OverflowError) as error:
        raise InputError(f"--pattern {pattern!r} cannot be read: {getattr(error, 'msg', error)}.") from error
    roles = list(map(_role, compiled.groupindex))
    if not roles:
        raise InputError("--pattern must name the parts of a file's name, as in '{well}_s{site}_{channel}.tif'.")
    if len(set(roles)) < len(roles):
        raise InputError(f"--pattern {pattern!r} names the {key(max(roles, key=roles.count))} twice.")
    if ("Row" in roles) != ("Column" in roles) and WELL not in roles:
        raise InputError(f"--pattern {pattern!r} needs both a row and a column, or a well.")
    return compiled


def match_pattern(pattern: str, files: Sequence[str], root: str) -> Listing:
    """A template fits the end of a path. A regular expression is sought in the name, or in the path if it has a `/`."""
    compiled = compile_pattern(pattern)
    depth = None if "**" in pattern else pattern.count("/") + 1
    thumbnails = {file for file in files if _THUMBNAIL.search(name_of(file)) and not _THUMBNAIL.search(pattern)}

    def parts(file: str) -> re.Match[str] | None:
        if depth == 1 or (depth and "(?" not in pattern):
            return compiled.search("/".join(file.split("/")[-depth:]))
        # The folder that was given may itself be the plate.
        return compiled.search(file.removeprefix(root + "/")) or compiled.search(
            file.removeprefix(folder_of(root) + "/")
        )

    found = {file: parts(file) for file in files if file not in thumbnails}
    if not (matched := {file: match.groupdict("") for file, match in found.items() if match}):
        names = (file.removeprefix(root + "/") for file in files)
        raise InputError(f"--pattern {pattern!r} matches none of the images in {root}: {listing(names, 3)}.")
    named = pd.DataFrame(matched.values()).rename(columns=_role)
    planes = pd.DataFrame(
        {"path": list(matched)} | {name: named.pop(name) for name in ("channel", "z") if name in named}
    )
    planes["home"] = planes["path"].map(folder_of)
    if "z" in planes:
        planes["z"] = respelled(planes["z"], lambda z: z.lstrip("0"))
    metadata = with_standard_values(with_standard_names(named))
    # A plate map may have these too, spelled its own way.
    metadata = metadata.drop(columns=[PREFIX + "Row", PREFIX + "Column"], errors="ignore")
    if WELL not in metadata:
        # With no wells, whatever else the names give stands for one.
        others = metadata.drop(columns=[PLATE, SITE, TIME], errors="ignore").fillna("")
        own = (
            planes["home"].map(name_of)
            if "channel" in planes or "z" in planes or SITE in metadata or TIME in metadata
            else planes["path"].map(stem_of)
        )
        metadata[WELL] = others.agg("_".join, axis=1) if len(others.columns) else own
    if PLATE not in metadata:
        metadata[PLATE], planes["guessed"] = plate_of(root), True
    notes = skipped("thumbnails", sorted(thumbnails))
    notes += skipped("--pattern does not match", [file for file in found if file not in matched])
    return Listing(metadata.join(planes), notes)
