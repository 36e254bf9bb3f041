"""Find a screen's images, in whatever layout they are."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from phenoatlas.images.assemble import assemble
from phenoatlas.images.channels import Channels, parse_channels
from phenoatlas.images.fields import ImageSet
from phenoatlas.images.listing import folder_of, is_image, name_of, shared_folder
from phenoatlas.images.loose import read_loose
from phenoatlas.images.path_tables import read_path_frame, read_path_table
from phenoatlas.images.patterns import match_pattern
from phenoatlas.images.stacks import unstacked
from phenoatlas.images.storage import list_local
from phenoatlas.profiles.discover import expand

Source = str | os.PathLike[str] | pd.DataFrame


def find_images(
    source: Source | Sequence[Source], *, pattern: str | None = None, channels: Channels = None
) -> ImageSet:
    wanted = parse_channels(channels)
    sources = source if isinstance(source, list | tuple) else [source]
    listings, loose = [], []
    for item in sources:
        if isinstance(item, pd.DataFrame):
            listings.append(read_path_frame(item))
            continue
        for path in expand(Path(item)):
            address = path.absolute().as_posix()
            if path.is_dir():
                files = list(list_local(address))
                tables = [file for file in files if name_of(file).startswith("load_data")]
                images = list(filter(is_image, files))
                if pattern:
                    listings.append(match_pattern(pattern, images, address))
                else:
                    listings += map(read_path_table, tables) if tables else [read_loose(images, wanted, False)]
            elif is_image(address):
                loose.append(address)
            else:
                listings.append(read_path_table(address))
    if loose:
        root = shared_folder(map(folder_of, loose))
        listings.append(match_pattern(pattern, loose, root) if pattern else read_loose(loose, wanted, True))
    return assemble(list(map(unstacked, listings)), wanted)


def holds_images(source: object) -> bool:
    from phenoatlas.images.sniff import is_images

    return any(map(is_images, source if isinstance(source, list | tuple) else [source]))
