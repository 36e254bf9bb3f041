"""Find a screen's images, in whatever layout they are."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.images import phenix, yokogawa
from phenoatlas.images.assemble import Wanted, assemble
from phenoatlas.images.channels import Channels, parse_channels
from phenoatlas.images.fields import ImageSet
from phenoatlas.images.imagexpress import is_imagexpress, read_imagexpress
from phenoatlas.images.listing import (
    IMAGE_ENDINGS,
    Listing,
    accounted_for,
    folder_of,
    is_image,
    name_of,
    resolve,
    shared_folder,
    skipped,
    stem_of,
)
from phenoatlas.images.loose import read_loose
from phenoatlas.images.ome_zarr import read_store
from phenoatlas.images.path_tables import read_path_frame, read_path_table
from phenoatlas.images.patterns import match_pattern
from phenoatlas.images.sniff import BESIDE_IMAGES, PHENIX_INDEX, is_images, is_load_data, table_kind
from phenoatlas.images.stacks import unstacked
from phenoatlas.images.storage import Folders, is_remote, is_zarr_group, list_local, list_remote
from phenoatlas.profiles.discover import expand
from phenoatlas.profiles.joining import SIDE_FORMATS

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def holds_images(source: object) -> bool:
    """Whether a source, or any of a list, is images and not profiles. It reads no image and needs no extra."""
    return any(map(is_images, source if isinstance(source, list | tuple) else [source]))


def find_images(
    source: Source | Sequence[Source], *, pattern: str | None = None, channels: Channels = None
) -> ImageSet:
    """The fields in folders, tables of paths, OME-Zarr stores or image files, local or on S3.

    `pattern` describes the files' names, as in `{well}_s{site}_w{channel}.tif`. `channels` chooses, orders and renames
    them, as in `ch5=DNA,ch4=ER`; by default they are all but transmitted light, with the Cell Painting stains first.
    """
    wanted = parse_channels(channels)
    listings: list[Listing] = []
    images: list[str] = []
    for item in source if isinstance(source, list | tuple) else [source]:
        if isinstance(item, pd.DataFrame):
            listings.append(read_path_frame(item))
            continue
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"Images are given by a path or a pandas table of paths, not {type(item).__name__}.")
        for address in _addresses(os.fspath(item)):
            if is_image(address) and (is_remote(address) or not Path(address).is_dir()):
                images.append(address)
            else:
                listings += _read(address, pattern, wanted)
    if images := list(dict.fromkeys(images)):
        root = shared_folder(map(folder_of, images))
        listings += [match_pattern(pattern, images, root)] if pattern else _chosen(images, root, wanted)
    if not listings:
        raise InputError("No images were given.")
    return assemble(list(map(unstacked, listings)), wanted)


def _addresses(source: str) -> list[str]:
    # A Path made of an address has lost one of its two slashes.
    source = re.sub(r"^s3:/+", "s3://", source)
    if re.match(r"\w{2,}://", source):
        return [resolve(source, "")]
    return [Path(os.path.abspath(path)).as_posix() for path in expand(Path(source))]  # noqa: PTH100


def _read(address: str, pattern: str | None, wanted: Wanted) -> list[Listing]:
    if is_remote(address) or not Path(address).is_dir():
        index = PHENIX_INDEX.fullmatch(name_of(address))
        if index or address.lower().endswith(SIDE_FORMATS):
            if pattern:
                raise InputError(f"{address} lists its images, so --pattern does not apply. Give their folder instead.")
            return [phenix.read_index(address) if index else read_path_table(address)]
        if address.lower().endswith(BESIDE_IMAGES):
            address = folder_of(address)
        elif not is_remote(address):
            kinds = listing([*IMAGE_ENDINGS, *SIDE_FORMATS], 20)
            raise InputError(f"{address}: images are found from a folder, or from these kinds of file: {kinds}.")
    files = list_remote(address) if is_remote(address) else list(list_local(address))
    images = list(filter(is_image, files))
    if pattern and images:
        return [match_pattern(pattern, images, address)]
    listings = _folder(address, files, images, wanted)
    known = accounted_for(listings)
    listings[0].notes += skipped("not fields of a plate", [file for file in images if file not in known])
    return listings


def _folder(root: str, files: list[str], images: list[str], wanted: Wanted) -> list[Listing]:
    """Tables come first, as they carry what the user knows; then what microscopes write; then bare names."""
    # Of a plate's several load_data files, the one with illumination functions.
    tables = sorted(filter(is_load_data, files), key=lambda file: ("with_illum" in name_of(file), file))
    best = {(folder_of(file), re.sub(r"_?with_illum", "", stem_of(file))): file for file in tables}
    if best:
        return [read_path_table(file) for file in sorted(best.values())]
    stores = dict.fromkeys(folder_of(file) + "/" for file in files if is_zarr_group([name_of(file)]))
    indexes = {folder_of(file): file for file in reversed(files) if PHENIX_INDEX.fullmatch(name_of(file))}
    listings = [*map(read_store, stores), *map(phenix.read_index, sorted(indexes.values()))]
    indexed = tuple(folder + "/" for folder in indexes)
    listings += _named([file for file in images if not file.startswith(indexed)], root, Folders(files), chosen=False)
    if listings:
        return listings
    own = [file for file in files if folder_of(file) == root and file.lower().endswith(SIDE_FORMATS)]
    if own := [file for file in own if not is_remote(file) and table_kind(Path(file)) == "paths"]:
        return list(map(read_path_table, own))
    if not images:
        raise InputError(f"{root} holds no images: no load_data file, OME-Zarr store or {listing(IMAGE_ENDINGS)} file.")
    return [read_loose(images, wanted, chosen=False)]


def _named(images: list[str], root: str, beside: Folders, chosen: bool) -> list[Listing]:
    """The images whose names are a microscope's."""
    readers: list[tuple[Callable[[str], object], Callable[[list[str]], Listing]]] = [
        (lambda file: phenix.NAME.fullmatch(name_of(file)), lambda some: phenix.read_names(some, root)),
        (
            lambda file: yokogawa.NAME.fullmatch(name_of(file)),
            lambda some: yokogawa.read_yokogawa(some, beside, chosen),
        ),
        (is_imagexpress, lambda some: read_imagexpress(some, beside)),
    ]
    return [read(some) for fits, read in readers if (some := list(filter(fits, images)))]


def _chosen(images: list[str], root: str, wanted: Wanted) -> list[Listing]:
    """Files that the user named. An index beside them still says which stain each is."""
    beside, listings = Folders(), []
    for folder in dict.fromkeys(folder_of(file) for file in images if phenix.NAME.fullmatch(name_of(file))):
        for index in [file for file in beside[folder] if PHENIX_INDEX.fullmatch(name_of(file))][:1]:
            found = phenix.read_index(index)
            listings.append(replace(found, planes=found.planes[found.planes["path"].isin(images)], notes=[]))

    def rest() -> list[str]:
        known = accounted_for(listings)
        return [file for file in images if file not in known]

    listings += _named(rest(), root, beside, chosen=True)
    listings = [found for found in listings if len(found.planes)]
    return listings + ([read_loose(others, wanted, chosen=True)] if (others := rest()) else [])
