"""Channel names: one name for each Cell Painting stain whatever a lab calls it, and the `--channels` option."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.joining import loose

CELL_PAINTING = ("DNA", "ER", "RNA", "AGP", "Mito")
Channels = str | Sequence[str] | Mapping[str, str] | None

# All of these are matched in full against `plain(name)`.
_STAINS = {
    "DNA": r"dna|hoe?chst\d*|h33342|dapi|draq5|nucle(i|us|ar)",
    "ER": r"er|ersyto|con(canavalin)?a(\d{3})?",
    "RNA": r"rna|ersytobleed|syto(14)?",
    "AGP": r"agp|phgolgi|(phalloidin)?wga|wgaphalloidin",
    "Mito": r"mito(chondria|tracker(deepred)?)?",
    "Brightfield": r"brightfield|bf|tl\d*|tr?ans(mitted|mission)(light)?",
    "DPC": r"dpc|digitalphasecontrast",
}
# A dye or filter names a stain only if the other three are there too: alone, it could label anything.
_ALEXA = "(alexa(fluor)?|af|phenovue(fluor)?)?"
_FILTERS = {
    "ER": _ALEXA + r"488(nm)?|fitc",
    "RNA": _ALEXA + r"(488(long|(em)?650)|514|532)(nm)?|cy3|phenovue512",
    "AGP": _ALEXA + r"(555|56[18]|594)(nm)?|t(exas|x)red",
    "Mito": _ALEXA + r"64[017](nm)?|cy5",
}
_OTHER_FILTERS = {"DNA": _ALEXA + r"405(nm)?", "Actin": r"405ex570630em|phenovue(fluor)?400ls"}
_TRANSMITTED = re.compile(
    r".*(brightfield|transmitted|phasecontrast).*|([hl]|high|low)?z?bf(high|low|[hl]|\d+)?|dpc|dic|phase"
)
_NUMBERED = re.compile(r"(?:channel|ch|c|w|d)?(\d{1,3})")
_ILLUMINATION = re.compile(r"(?i)illum(?:ination)?[ _-]*(.*)|(.+?)[ _-]*illum(?:ination)?")
_MASK = re.compile(r"(?i)(?:masks?|labels?|objects)[ _-]*(.*)|(.+?)[ _-]*(?:masks?|labels?)")
_OBJECTS = {"Nuclei": r"nuc(le(i|us|ar))?", "Cells": r"cells?|", "Cytoplasm": r"cyto(plasm)?"}


@dataclass(frozen=True)
class Offered:
    """A channel as its source has it: a name, and any number that the microscope gave it."""

    name: str
    number: str = ""


def _own(name: str) -> str:
    """Without the prefix that load_data gives a raw image."""
    return re.sub(r"^(?i:orig)(?:_|(?=[A-Z\d])|(?=(?i:dna|er|rna|agp|mito|bright)))(?=.)", "", name.strip())


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", loose(_own(name)))


def _lookup(names: Mapping[str, str], name: str) -> str | None:
    return next((standard for standard, pattern in names.items() if re.fullmatch(pattern, plain(name))), None)


def is_known(name: str) -> bool:
    """Whether this is the name of a stain or a common dye."""
    return bool(_lookup(_STAINS, name) or (_lookup(_FILTERS, name) and not name.isdigit()))


def is_transmitted(name: str) -> bool:
    return bool(_TRANSMITTED.fullmatch(plain(standard_name(name))))


def standard_name(name: str) -> str:
    """`DNA` for `OrigDNA`, `DAPI` or `HOECHST 33342`; `ch2` for `2`, `w2` or `C02`; others as they are."""
    if numbered := _NUMBERED.fullmatch(plain(name)):
        return f"ch{int(numbered[1])}"
    return _lookup(_STAINS, name) or _own(name)


def is_numbered(name: str) -> bool:
    return bool(_NUMBERED.fullmatch(plain(name)))


def corrected_by(name: str) -> str | None:
    """The channel whose illumination function goes by this name, if it is one; a bare `illum` gives a blank."""
    return (found[1] or found[2] or "") if (found := _ILLUMINATION.fullmatch(name)) else None


def outlined_by(name: str) -> str | None:
    """The objects whose mask goes by this name, if it is one. CellMask is a stain."""
    if not (found := _MASK.fullmatch(name)) or _own(name).lower() == "cellmask":
        return None
    return _lookup(_OBJECTS, objects := found[1] or found[2] or "") or objects


def natural(text: str) -> list[object]:
    """A sorting key that puts `ch2` before `ch10`."""
    return [int(part) if number % 2 else part.casefold() for number, part in enumerate(re.split(r"(\d+)", text))]


def usual_order(name: str) -> tuple[int, list[object]]:
    return CELL_PAINTING.index(name) if name in CELL_PAINTING else 5 + is_transmitted(name), natural(name)


def parse_channels(channels: Channels) -> list[tuple[str, str]]:
    """The option as pairs: a channel, and its new name or a blank."""
    if isinstance(channels, Mapping):
        return [(str(old), new) for old, new in channels.items()]
    items = [channels] if isinstance(channels, str) else channels or []
    # A name from a microscope may hold a comma, so a list of several is taken as it is.
    items = items[0].split(",") if len(items) == 1 else items
    pairs = [(old.strip(), new.strip()) for old, _, new in (item.partition("=") for item in items if item.strip())]
    if any(not old or "=" in new for old, new in pairs):
        raise InputError("--channels takes names, or pairs such as ch5=DNA, with commas between them.")
    return pairs


def _standard(offered: Sequence[Offered]) -> dict[Offered, str]:
    names = {channel: standard_name(channel.name) for channel in offered}
    stains = {channel: _lookup(_FILTERS | _OTHER_FILTERS, channel.name) or names[channel] for channel in offered}
    if all(list(stains.values()).count(stain) == 1 for stain in _FILTERS):
        names = stains
    # Two channels that would share a name keep their own, or failing that their numbers.
    for spell in (lambda c: _own(c.name), lambda c: f"ch{c.number}" if c.number else c.name):
        counts = Counter(names.values())
        names = {channel: spell(channel) if counts[name] > 1 else name for channel, name in names.items()}
    return names


def describe(names: Mapping[Offered, str]) -> list[str]:
    """Each channel's name, with what its source calls it."""
    described = []
    for channel, name in names.items():
        own = standard_name(channel.name) if is_numbered(channel.name) else channel.name
        aliases = dict.fromkeys([f"ch{channel.number}" if channel.number else own, own])
        others = " ".join(alias for alias in aliases if plain(alias) != plain(name))
        described.append(f"{name} = {others}" if others else name)
    return described


def name_channels(offered: Sequence[Offered], wanted: Sequence[tuple[str, str]]) -> dict[Offered, str]:
    """The channels to use, in order, with their names."""
    names = _standard(offered)
    if not wanted:
        kept = [channel for channel in offered if not is_transmitted(names[channel])] or offered
        return {channel: names[channel] for channel in sorted(kept, key=lambda channel: usual_order(names[channel]))}

    def meant(text: str) -> Offered | None:
        exact = [c for c in offered if plain(text) in (plain(names[c]), plain(c.name))]
        alike = [c for c in offered if standard_name(text) in (names[c], standard_name(c.name), f"ch{c.number}")]
        return next((some[0] for some in (exact, alike) if len(some) == 1), None)

    unnamed = all(map(is_numbered, names.values()))
    if (
        unnamed
        and len(wanted) == len(offered)
        and not any(new or meant(old) or is_numbered(old) for old, new in wanted)
    ):
        wanted = list(zip(sorted(names.values(), key=natural), (old for old, _ in wanted), strict=True))
    chosen: dict[Offered, str] = {}
    for old, new in wanted:
        old, new = (new, old) if new and not meant(old) and meant(new) else (old, new)
        if (channel := meant(old)) is None:
            hint = f" Name them, as in --channels {next(iter(names.values()))}=DNA." if unnamed else ""
            raise InputError(f"it has no channel {old!r}. It has: {listing(describe(names))}.{hint}")
        name = standard_name(new) if new else names[channel]
        if channel in chosen or name in chosen.values():
            raise InputError(f"--channels gives {old if channel in chosen else name} twice.")
        chosen[channel] = name
    return chosen
