"""The `embed` job."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from phenoatlas.atlas.imaging import ImageJob
from phenoatlas.atlas.jobs import PathLike, ScreenOptions, load

if TYPE_CHECKING:
    from phenoatlas.encoders.gather import Embedded


def embed_images(
    source: Any, *, level: str = "well", resume: PathLike | None = None, **options: Unpack[ScreenOptions]
) -> "Embedded":
    """Turn images into profiles. The result also has `fields`, each field's quality, and `thumbnails`.

    Parameters
    ----------
    level
        A row for each `well`, `field` or, with the model `cellprofiler`, `cell`.
    resume
        A file that keeps each finished field. A later call that names it does only the rest.
    """
    job = ImageJob(Path(resume).expanduser() if resume else None, level=level, only_images=True)
    embedded = cast("Embedded", load(source, images=job, **options))
    # Only wells can stand in an atlas.
    return embedded if level == "well" else replace(embedded, record={})
