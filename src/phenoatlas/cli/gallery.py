"""The command that downloads public data."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import phenoatlas
from phenoatlas.cli import options as o
from phenoatlas.cli.output import show


def fetch(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to fill. A second run resumes.")],
    dataset: Annotated[str, Option(metavar="NAME", help="jump, or bray for the screen of Bray et al.")] = "jump",
    scenario: Annotated[int | None, Option(metavar="N", help="Scenario 1 to 5 of Arevalo et al.")] = None,
    source: Annotated[list[str] | None, Option(metavar="NAME", help="A lab: source_6, or 6. Repeatable.")] = None,
    plate_type: Annotated[
        list[str] | None, Option(metavar="TYPE", help="TARGET2, COMPOUND, ORF, CRISPR and so on. Repeatable.")
    ] = None,
    batch: Annotated[list[str] | None, Option(metavar="NAME", help="A batch. Repeatable.")] = None,
    plate: Annotated[list[str] | None, Option(metavar="NAME", help="A plate. Repeatable.")] = None,
    images: Annotated[bool, Option("--images", help="Fetch images instead of profiles.")] = False,
    well: Annotated[list[str] | None, Option(metavar="A01", help="Only these wells' images. Repeatable.")] = None,
    site: Annotated[list[str] | None, Option(metavar="N", help="Only these sites' images. Repeatable.")] = None,
    channels: Annotated[list[str] | None, Option(metavar="DNA,ER", help="Only these channels' images.")] = None,
    keep_all: Annotated[bool, Option("--keep-all", help="Keep the wells and plates that the paper drops.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the plates and their size; write nothing.")] = False,
    workers: Annotated[int, Option(metavar="N", help="Downloads at once.")] = 8,
    endpoint: Annotated[str | None, Option(metavar="URL", help="An S3 server that mirrors the Gallery.")] = None,
    tables: Annotated[str | None, Option(metavar="DIR|URL", help="A copy of JUMP's metadata tables.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are not as a fetch left them.")] = False,
) -> None:
    """Download profiles or images from the Cell Painting Gallery."""
    options = o.library_options(locals())
    from rich.filesize import decimal

    from phenoatlas.datasets.fetch import fetch_plates

    with phenoatlas.show_progress():
        fetched = fetch_plates(**options)
    new = fetched.plates["new_bytes"].sum()
    if not dry_run:
        print(f"Fetched {fetched} ({decimal(new)} of it new) to {out}")
        return
    table = fetched.plates.assign(size=fetched.plates["bytes"].map(decimal))
    show(table, [name for name in table if not name.endswith("bytes")])
    verdict = ", which is too little" if new > fetched.free_bytes else ""
    summary = (
        f"Would fetch {fetched} ({decimal(new)} of it new). {out} has {decimal(fetched.free_bytes)} free{verdict}."
    )
    # A pipe gets the table alone.
    print(summary, file=sys.stdout if sys.stdout.isatty() else sys.stderr)
