"""Numbers as people and spreadsheets spell them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenoatlas.errors import InputError

MISSING = (
    *("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "-nan", "NULL", "null", "None", "none", "<NA>", "-", "ND"),
    *("n.d.", "#N/A", "#DIV/0!", "#NUM!", "#VALUE!", "#REF!", "#NAME?", "#NULL!"),
)
_GROUPING = {".": "[, ']", ",": "[. ']"}


def _tidy(cells: np.ndarray) -> pa.Array:
    text = pc.utf8_trim_whitespace(pa.array(cells.ravel(), pa.string()))
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    return pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")


def _fits(text: pa.Array, decimal: str) -> np.ndarray:
    digits = rf"(\d+|[1-9]\d{{0,2}}({_GROUPING[decimal]}\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+"
    pattern = rf"(?i)^[+-]?(({digits})(e[+-]?\d+)?|inf|infinity)$"
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def decimal_mark(cells: np.ndarray, separator: str) -> str:
    """The point or the comma, going by the cells that make sense only one way."""
    text = _tidy(cells)
    point, comma = _fits(text, "."), _fits(text, ",")
    if (point != comma).any():
        return "," if comma.sum() > point.sum() else "."
    unclear = cells.ravel()[comma & pc.match_substring(text, ",").to_numpy(zero_copy_only=False)]
    if len(unclear) and separator != ";":
        raise InputError(
            f"the comma in {unclear[0]!r} could mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return "," if len(unclear) else "."


def parse_numbers(cells: np.ndarray, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The values of text cells, NaN where there is none, and which cells are neither a number nor missing."""
    text = _tidy(cells)
    fits = _fits(text, decimal)
    plain = pc.replace_substring(pc.replace_substring_regex(text.filter(fits), _GROUPING[decimal], ""), decimal, ".")
    values = np.full(len(text), np.nan)
    values[fits] = plain.cast(pa.float64()).to_numpy()
    missing = pc.is_in(text, pa.array(MISSING)).to_numpy(zero_copy_only=False)
    return values.reshape(cells.shape), (~fits & ~missing).reshape(cells.shape)
