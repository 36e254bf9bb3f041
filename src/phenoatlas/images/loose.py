"""Images with no plate layout, as a query gives them: a file for each channel, or one file with them all."""

import re
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.images.channels import is_known, natural
from phenoatlas.images.listing import Listing, folder_of, name_of, plate_of, shared_folder, shared_start, stem_of
from phenoatlas.images.stacks import contents
from phenoatlas.profiles.names import PLATE, WELL
from phenoatlas.profiles.table import Note

_NUMBERED = re.compile(r"(?i)(?<![a-z])(?:channel|ch|w)[ _-]?\d{1,2}(?!\d)|(?<=\d)d\d$|(?<![a-z\d])c\d$|^c\d(?=-)")
_WELL = re.compile(r"(?i)(?<![a-z\d])(?:[a-p][-_ ]?\d\d|r\d+c\d+)(?!\d)")
_SEPARATORS = " _-."


def _channel_in(stem: str) -> tuple[str, str] | None:
    """The words of a name that are a channel, and the rest of the name."""
    words = list(re.finditer(r"[^\W_]+", stem))
    for length in (3, 2, 1):
        for first, last in reversed(list(zip(words, words[length - 1 :], strict=False))):
            name = stem[first.start() : last.end()]
            if is_known(name):
                return name, stem[: first.start()] + stem[last.end() :]
    found = _NUMBERED.search(stem)
    return (found[0], stem[: found.start()] + stem[found.end() :]) if found else None


def _differing(stems: list[str]) -> tuple[list[str], str]:
    """What is left of each name without the words that all begin and end with, and those words."""
    words = [re.split(r"(?<=[ _.-])|(?=[ _.-])", stem) for stem in stems]
    head = shared_start(words)
    tail = shared_start([some[len(head) :][::-1] for some in words])
    return ["".join(some[len(head) : len(some) - len(tail)]) for some in words], "".join([*head, *tail[::-1]])


def _fields(files: list[str], wanted: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """For each file of one folder: its channel, or a blank if its header is to say, and the name of its field."""
    stems = list(map(stem_of, files))
    named = [both for stem in stems if (both := _channel_in(stem))]
    if len(contents(files[0])) > 1:
        return [("", stem) for stem in stems]
    if len(named) == len(files):
        return named
    if len(files) == 1 or (len(wanted) == 1 and not named):
        return [("", stem) for stem in stems]
    names, rest = _differing(stems)
    asked = {text.casefold() for pair in wanted for text in pair}
    if all(names) and not any(map(_WELL.search, names)):
        if asked & set(map(str.casefold, names)) or any(map(is_known, names)):
            return [(name, rest) for name in names]
        if len(wanted) == len(files):
            order = sorted(names, key=natural)
            return [(str(order.index(name) + 1), rest) for name in names]
    raise InputError(
        f"The names of the images in {folder_of(files[0])} do not say which channel each is: "
        f"{listing(map(name_of, files), 3)}. Describe them with --pattern, as in '{{well}}_s{{site}}_{{channel}}.tif'."
    )


def read_loose(files: Sequence[str], wanted: Sequence[tuple[str, str]], chosen: bool) -> Listing:
    """Each field stands for a well, named after its files. `chosen` says that the user named the files themselves."""
    folders: dict[str, list[str]] = defaultdict(list)
    for file in files:
        folders[folder_of(file)].append(file)
    rows = [
        (file, channel, rest.strip(_SEPARATORS) or name_of(folder), folder)
        for folder, some in folders.items()
        for file, (channel, rest) in zip(some, _fields(some, wanted), strict=True)
    ]
    planes = pd.DataFrame(rows, columns=["path", "channel", WELL, "folder"])
    root, folder = shared_folder(folders), planes.pop("folder")
    if (folder.groupby(planes[WELL]).nunique() > 1).any():
        planes[WELL] = (folder.str.removeprefix(root) + "/" + planes[WELL]).str.lstrip("/")
    several = planes[WELL].nunique() > 1
    if several and not chosen and (plated := [file for file in files if _WELL.search(file.removeprefix(root))]):
        raise InputError(
            f"{root} is in no layout that is known, and names such as {plated[0].removeprefix(root + '/')} seem to "
            "hold wells. Describe them with --pattern, as in '{well}_s{site}_{channel}.tif'."
        )
    notes = [Note("info", "The images have no plate layout, so each field stands for a well")] * several
    return Listing(planes.assign(**{PLATE: plate_of(root)}), notes, ordered=chosen)
