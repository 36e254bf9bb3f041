"""How images enter a job, and what an atlas keeps of them. Nothing here loads an image library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phenoatlas.atlas.parts import part_name
from phenoatlas.atlas.storage import IMAGING
from phenoatlas.errors import InputError, check_installed
from phenoatlas.profiles.metadata import place_columns
from phenoatlas.profiles.names import WELL
from phenoatlas.profiles.table import Profiles

if TYPE_CHECKING:
    from phenoatlas.atlas.atlas import Atlas

IMAGE_OPTIONS = ("pattern", "channels", "model", "crops", "illumination", "precision")
# For a query short of controls, the plate of the atlas whose statistics it borrows.
STAND_IN = "Metadata_Stand_In_Plate"


@dataclass(frozen=True)
class ImageJob:
    """Where to keep progress; and the atlas, if any, whose protocol applies and whose statistics may be borrowed."""

    resume: Path | None = None
    atlas: "Atlas | None" = None
    borrow: bool = False
    level: str = "well"
    only_images: bool = False

    @property
    def stored(self) -> dict[str, Any] | None:
        if self.atlas and not self.atlas.manifest.get("images"):
            raise InputError(
                f"{self.atlas.path} was built from tables, so it has no encoder for images. Build it from the images, "
                "or make profiles of these in the same way, as with `phenoatlas embed`."
            )
        return self.atlas.manifest["images"] if self.atlas else None


def from_images(
    source: Any, job: ImageJob, with_roles: Callable[[Profiles], Profiles], options: dict[str, Any]
) -> Profiles | None:
    """The profiles of `source`, if it is images."""
    from phenoatlas.images.find import holds_images

    asked = [name for name in IMAGE_OPTIONS if options.get(name) is not None]
    if not (job.only_images or {"pattern", "channels"} & set(asked) or holds_images(source)):
        if asked:
            raise InputError(f"--{asked[0]} applies to images, and the input is not recognised as images.")
        return None
    needed = ["tifffile", "imagecodecs", "numba", "skimage", "safetensors", "huggingface_hub"]
    check_installed("Reading images", "images", needed)
    from phenoatlas.atlas.embedding import embed

    return embed(source, job, with_roles, **{name: value for name, value in options.items() if value is not None})


@contextmanager
def resuming(out: Path) -> Iterator[Path]:
    """A hidden file beside `out` for the fields that are done. It stays unless the block ends well."""
    out = out.expanduser().resolve()
    yield (progress := out.parent / f".{out.name}.resume")
    with suppress(OSError):
        progress.unlink()


def store_images(wells: Any, draft: Path, part: int, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
    """Write the thumbnails and the quality of each field, if `wells` came from images. Gives the manifest's entry."""
    if not getattr(wells, "record", None) or (part and not earlier):
        return {}
    (folder := draft / IMAGING).mkdir()
    # Plates that the atlas held already are no longer among the wells.
    plates = wells.metadata[[name for name in place_columns(wells.thumbnails) if name != WELL]].drop_duplicates()
    for name in ("fields", "thumbnails"):
        table = getattr(wells, name).merge(plates) if part else getattr(wells, name)
        table.to_parquet(folder / f"{name}-{part_name(part)}", index=False)
    # Published weights can be fetched again; the user's own may move or be trained further.
    if saved := bool(not earlier and wells.encoder and wells.encoder.saved):
        wells.encoder.write(folder)
    record = earlier or wells.record | {"saved": saved, "files": []}
    return {"images": record | {"files": record["files"] + sorted(file.name for file in folder.iterdir())}}
