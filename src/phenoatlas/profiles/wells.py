"""Well names and plate positions."""

import re
import unicodedata
from string import ascii_uppercase

import numpy as np
import pandas as pd

_LETTERED = re.compile(r"([A-Z]|A[A-Z]|B[A-L])[\s_:.\-]*0*([1-9]\d?)")
_NUMBERED = re.compile(r"R0*([1-9]\d?)[\s_\-]*C0*([1-9]\d?)")
ROW_NAMES = [*ascii_uppercase, *(first + second for first in "AB" for second in ascii_uppercase)]


def parse_well(name: object) -> tuple[int, int] | None:
    """Row and column from 0, for `A1`, `a01`, `A 1`, `AF48` or `r01c01`; None for anything else."""
    text = unicodedata.normalize("NFKC", str(name)).strip().upper()
    if found := _LETTERED.fullmatch(text):
        return ROW_NAMES.index(found[1]), int(found[2]) - 1
    if (found := _NUMBERED.fullmatch(text)) and int(found[1]) <= len(ROW_NAMES):
        return int(found[1]) - 1, int(found[2]) - 1
    return None


def well_name(row: int, column: int) -> str:
    """The standard spelling, `A01`, of a row and column counted from 0."""
    return f"{ROW_NAMES[row]}{column + 1:02d}"


def well_positions(wells: pd.Series) -> np.ndarray:
    """Each well's row and column from 0; -1 where its name gives no position."""
    codes, names = pd.factorize(wells)
    return np.array([*(parse_well(name) or (-1, -1) for name in names), (-1, -1)])[codes]


def standard_wells(wells: np.ndarray) -> np.ndarray:
    """Names that give a position in the standard spelling, and others as they are."""
    codes, names = pd.factorize(wells)
    spelled = [well_name(*place) if (place := parse_well(name)) else name for name in names]
    return np.array([*spelled, None], object)[codes]
