"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Profile tables or single-cell output: files, globs or folders.")
]
OutFile = Annotated[Path, Option("--out", metavar="FILE", help="A .parquet, .csv, .csv.gz, .tsv or .h5ad file.")]
OptionalOut = Annotated[Path | None, Option("--out", metavar="FILE", help="Write the whole table to this file.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Label = Annotated[
    list[str] | None, Option(metavar="COL", help="The column that replicates share. Repeat it for several; or `none`.")
]
Batch = Annotated[str | None, Option(metavar="COL", help="The column whose differences are technical; or `none`.")]
Control = Annotated[list[str] | None, Option(metavar="COL=VALUE", help="The negative controls; or `none`.")]
Positive = Annotated[list[str] | None, Option(metavar="COL=VALUE", help="The positive controls, for Z'.")]
Within = Annotated[
    list[str] | None, Option(metavar="COL", help="A context, such as cell line or time point, to keep apart.")
]
Platemap = Annotated[
    Path | None, Option(metavar="PATH", help="A plate map, a barcode_platemap.csv, or a folder of them.")
]
Annotations = Annotated[list[Path] | None, Option(metavar="FILE", help="A table to join to the metadata. Repeatable.")]
Aggregate = Annotated[str, Option(metavar="NAME", help="How single cells become a well: median or mean.")]
Method = Annotated[
    str,
    Option(
        metavar="NAME",
        help="auto, none, sphering, tvn, combat, harmony, harmony-paper, mnn, fastmnn, rpca, scanorama, desc or scvi.",
    ),
]
Screen = Annotated[
    list[str],
    Argument(metavar="INPUT...", help="Profile tables, single-cell output or images: files, globs or folders."),
]
Pattern = Annotated[
    str | None, Option(metavar="TEXT", help="How image files are named, such as '{well}_s{site}_w{channel}.tif'.")
]
Channels = Annotated[str | None, Option(metavar="NAMES", help="Name or choose the channels, such as 1=GFP,2=DNA.")]
Model = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For images: dino (default), resnet18 (quickest), resnet18-each, cellprofiler, a timm name, or a folder.",
    ),
]
Crops = Annotated[str | None, Option(metavar="NAME", help="tiles (default): all of a field; five: corners and centre.")]
Illumination = Annotated[
    str | None, Option(metavar="NAME", help="auto: the given functions, else estimated from the plate; given; none.")
]
Precision = Annotated[str | None, Option(metavar="NAME", help="auto: 16 bits where the hardware has them; float32.")]
Fdr = Annotated[float, Option(metavar="RATE", help="The false-discovery rate at which hits are called.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="Seeds every random choice.")]


def library_options(arguments: dict[str, Any], *omitted: str) -> dict[str, Any]:
    """A command's arguments as keywords for the library, which names them alike."""
    return {name: value for name, value in arguments.items() if value is not None and name not in ("inputs", *omitted)}
