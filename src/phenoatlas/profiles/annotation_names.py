"""The annotation columns that have a meaning of their own. Each pattern is matched against `names.key`, best first."""

from collections.abc import Iterable

import pandas as pd

from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import PREFIX, matching

NAME_KEYS = (r"pertiname|commonname|(compound|drug|pert)?name", r"(gene)?symbol|compound|drug")
MECHANISM_KEYS = (r"moalist|moas?|mechanism(ofaction)?", r"targetlist|targets", r"target|gene")
GENE_KEYS = (r"(gene)?symbol|gene(name)?|targetgene",)
SMILES_KEYS = (r"(canonical|isomeric|standard(ized)?)?smiles",)
GUIDE_KEYS = (r".*(guide|sgrna|grna|sirna|shrna).*|targetsequence|ncbigeneid",)


def key_annotations(columns: Iterable[str]) -> list[str]:
    """The common name and the mechanism: what a person wants beside an id."""
    columns = [column for column in columns if column.startswith(PREFIX)]
    return list(dict.fromkeys(matching(columns, NAME_KEYS)[:1] + matching(columns, MECHANISM_KEYS)[:1]))


def split_terms(column: pd.Series) -> pd.Series:
    """A row for each term of each value, indexed by the value's position. Terms are separated by `|`."""
    terms = pd.Series(as_text(column)).str.split("|").explode().str.strip()
    terms = terms[terms != ""]
    return terms[~terms.str.casefold().reset_index().duplicated().to_numpy()]
