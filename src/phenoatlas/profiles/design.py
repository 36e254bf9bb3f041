"""Which columns play which role, and the screen's layout as integer codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from phenoatlas.profiles.names import WELL
from phenoatlas.profiles.wells import well_positions

# Fewer controls than this give neither a centre nor a spread.
FEWEST_CONTROLS = 3
# A plate with this many perturbations is varied enough that no single one moves its centre.
VARIED_PLATE = 16


@dataclass(frozen=True)
class Selector:
    """The wells whose `column` holds one of `values`."""

    column: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.column} = {' or '.join(value or '(blank)' for value in self.values)}"

    def mask(self, metadata: pd.DataFrame) -> np.ndarray:
        return np.isin(as_text(metadata[self.column]), self.values)


@dataclass(frozen=True)
class Roles:
    """The columns that describe a screen. A plate is all of its columns, since labs reuse barcodes."""

    label: tuple[str, ...] = ()
    batch: str | None = None
    plate: tuple[str, ...] = ()
    control: Selector | None = None
    positive: Selector | None = None
    within: tuple[str, ...] = ()
    dose: str | None = None
    count: str | None = None

    @property
    def compound(self) -> tuple[str, ...]:
        """The label's columns without the dose."""
        return tuple(column for column in self.label if column != self.dose)


def _text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return np.format_float_positional(value, trim="-")
    return str(value).strip()


def as_text(column: pd.Series) -> np.ndarray:
    """A column as an object array of text: blank where missing, and `10` for 10.0."""
    codes, values = pd.factorize(column)
    return np.array([*map(_text, np.asarray(values)), ""], object)[codes]


def group_codes(metadata: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """One code for each combination of values, in sorted order so that row order does not matter."""
    codes = np.zeros(len(metadata), np.int64)
    for column in columns:
        codes = combine(codes, pd.factorize(as_text(metadata[column]), sort=True)[0])
    return codes


def combine(*codes: np.ndarray) -> np.ndarray:
    """Dense codes for the combinations of several codes; -1 where any of them is negative."""
    joint = np.zeros(len(codes[0]), np.int64)
    valid = np.logical_and.reduce([code >= 0 for code in codes])
    for code in codes:
        joint[valid] = pd.factorize(joint[valid] * (int(code.max(initial=0)) + 1) + code[valid], sort=True)[0]
    return np.where(valid, joint, -1)


def position_folds(position: np.ndarray, folds: int) -> np.ndarray:
    """Controls of one position are held out together, as a treated well's position is one that a fit never saw."""
    units = np.unique(position, return_inverse=True)[1]
    if np.bincount(units).max(initial=0) > len(units) / 4:
        units = np.arange(len(position))
    return np.random.default_rng(0).permutation(units.max(initial=-1) + 1)[units] % folds


class Design:
    """A code from 0 for each well's context, batch, plate, label and position; -1 means none."""

    def __init__(self, metadata: pd.DataFrame, roles: Roles) -> None:
        self.metadata, self.roles = metadata, roles

    def _mask(self, selector: Selector | None) -> np.ndarray:
        return selector.mask(self.metadata) if selector else np.zeros(len(self.metadata), bool)

    def names(self, columns: Sequence[str], codes: np.ndarray) -> np.ndarray:
        """What each code from 0 is called, going by these columns."""
        present, first = np.unique(codes, return_index=True)
        rows = self.metadata.iloc[first[present >= 0]]
        texts = [as_text(rows[column]) for column in columns]
        return np.array(
            [" / ".join(filter(None, parts)) for parts in zip(*texts, strict=True)] or [""] * len(rows), str
        )

    @cached_property
    def control(self) -> np.ndarray:
        return self._mask(self.roles.control)

    @cached_property
    def positive(self) -> np.ndarray:
        return self._mask(self.roles.positive) & ~self.control

    @cached_property
    def context(self) -> np.ndarray:
        return group_codes(self.metadata, self.roles.within)

    @cached_property
    def batch(self) -> np.ndarray:
        return group_codes(self.metadata, [self.roles.batch] if self.roles.batch else [])

    @cached_property
    def batch_names(self) -> np.ndarray:
        return self.names([self.roles.batch] if self.roles.batch else [], self.batch)

    @cached_property
    def plate(self) -> np.ndarray:
        return group_codes(self.metadata, self.roles.plate)

    @cached_property
    def plate_names(self) -> np.ndarray:
        return self.names(self.roles.plate, self.plate)

    @cached_property
    def block(self) -> np.ndarray:
        """A plate's wells of one context: those that share controls."""
        return combine(self.context, self.plate)

    @cached_property
    def block_names(self) -> np.ndarray:
        return self.names([*self.roles.within, *self.roles.plate], self.block)

    @cached_property
    def label(self) -> np.ndarray:
        """A perturbation in one context; -1 for controls and for wells with a blank label."""
        if not self.roles.label:
            return np.full(len(self.metadata), -1)
        naming = self.roles.compound or self.roles.label
        named = np.logical_or.reduce([as_text(self.metadata[column]) != "" for column in naming])
        return combine(self.context, np.where(named & ~self.control, group_codes(self.metadata, self.roles.label), -1))

    @cached_property
    def label_names(self) -> np.ndarray:
        return self.names([*self.roles.within, *self.roles.label], self.label)

    @cached_property
    def grid(self) -> np.ndarray:
        """Each well's row and column."""
        return well_positions(self.metadata[WELL]) if WELL in self.metadata else np.full((len(self.metadata), 2), -1)

    @cached_property
    def position(self) -> np.ndarray:
        return combine(self.grid[:, 0], self.grid[:, 1])

    @cached_property
    def counts(self) -> np.ndarray | None:
        """Cells in each well, if they were counted."""
        if self.roles.count is None:
            return None
        return pd.to_numeric(self.metadata[self.roles.count], errors="coerce").to_numpy(float, na_value=np.nan)

    def well_names(self, rows: np.ndarray) -> tuple[str, ...]:
        """These wells as a user would look them up."""
        wells = as_text(self.metadata[WELL].iloc[rows]) if WELL in self.metadata else [f"row {row + 1}" for row in rows]
        return tuple(
            f"{plate} {well}".strip() for plate, well in zip(self.plate_names[self.plate[rows]], wells, strict=True)
        )

    def stable_order(self, matrix: np.ndarray) -> np.ndarray:
        """Rows by batch, plate and position, then by value: the same wells in the same order, however they came."""
        keys = [self.position, self.plate, self.batch]
        if combine(self.position + 1, self.plate, self.batch).max(initial=-1) + 1 < len(matrix):
            keys = [*matrix[:, :: max(1, matrix.shape[1] // 8)].T, *keys]
        return np.lexsort(keys)
