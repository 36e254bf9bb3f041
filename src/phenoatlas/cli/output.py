"""Tables on standard output."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def show(table: "pd.DataFrame", columns: list[str], as_text: bool = False) -> None:
    """The main columns for a person at a terminal; every column, as CSV, for a pipe."""
    from phenoatlas.profiles.names import short
    from phenoatlas.profiles.write import inert

    if not (as_text or sys.stdout.isatty()):
        table.map(lambda value: inert(value) if isinstance(value, str) else value).to_csv(sys.stdout, index=False)
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: object) -> Text:
        text = "" if value is None or value != value else f"{value:.3g}" if isinstance(value, float) else str(value)
        return Text("".join(c if c.isprintable() else " " for c in text))

    grid = Table(box=None, header_style="bold", pad_edge=False)
    for column in columns:
        grid.add_column(
            cell(short(column)), overflow="ellipsis", no_wrap=not column.startswith("Metadata_"), max_width=36
        )
    for row in table[columns].astype(object).itertuples(index=False):
        grid.add_row(*map(cell, row))
    Console(width=None if sys.stdout.isatty() else 140).print(grid)


def show_matches(matches: "pd.DataFrame", as_text: bool = False) -> None:
    from phenoatlas.profiles.annotation_names import key_annotations

    annotations = [
        c for c in key_annotations(matches.columns) if (matches[c] != matches["match"].str.split(" @ ").str[0]).any()
    ]
    if not (as_text or sys.stdout.isatty()):
        show(matches, [])
        return
    for query, table in matches.groupby("query", sort=False):
        print(f"Most like {query}:")
        show(table, ["rank", "match", "similarity", "active", *annotations], as_text=True)
