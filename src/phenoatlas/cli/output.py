"""Tables on standard output."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def show_matches(matches: "pd.DataFrame", as_text: bool = False) -> None:
    from phenoatlas.profiles.annotation_names import key_annotations

    if not (as_text or sys.stdout.isatty()):
        show(matches, [])
        return
    names = matches["match"].str.split(" @ ").str[0]
    annotations = [column for column in key_annotations(matches.columns) if (matches[column] != names).any()]
    columns = ["rank", "match", "similarity", "match_p_value", "tanimoto", "active", *annotations]
    for query, table in matches.groupby("query", sort=False):
        print(f"Most like {_cell(query)}{' (unaligned)' if any(table.get('unaligned', ())) else ''}:")
        show(main := table.filter(columns).rename(columns={"match_p_value": "p"}), list(main), as_text=True)
        best = table.iloc[0].replace("", None).dropna()
        for column in (column for column in best.index if f"{column}_support" in best):
            share = best[f"{column}_support"]
            print(f"Likely {_cell(column.removeprefix('likely_'))}: {_cell(best[column])} ({share:.0%} of the vote)")
        for column in best.index.intersection(["shared_channels", "shared_features"]):
            print(f"The best match's {column.replace('_', ' ')}: {_cell(best[column])}")
        print()


def _cell(value: object) -> str:
    text = "" if value is None or value != value else f"{value:.3g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else " " for character in text)


def show(table: "pd.DataFrame", columns: list[str], as_text: bool = False) -> None:
    """The main columns for a person at a terminal; every column, as CSV, for a pipe."""
    from phenoatlas.profiles.write import inert

    if not (as_text or sys.stdout.isatty()):
        table.map(lambda value: inert(value) if isinstance(value, str) else value).to_csv(sys.stdout, index=False)
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from phenoatlas.profiles.names import PREFIX, short

    grid = Table(box=None, header_style="bold", pad_edge=False)
    for column in columns:
        grid.add_column(Text(_cell(short(column))), no_wrap=not column.startswith(PREFIX), max_width=36)
    for row in table[columns].astype(object).itertuples(index=False):
        grid.add_row(*(Text(_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else 140).print(grid)
