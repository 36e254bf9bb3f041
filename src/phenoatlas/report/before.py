"""The input, as far as the report shows it. An atlas keeps this much, to redraw its report when plates are added."""

import json
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from phenoatlas.prepare.normalize import Normalize
from phenoatlas.prepare.tails import Compress
from phenoatlas.profiles.groups import spread_out
from phenoatlas.profiles.table import Profiles
from phenoatlas.report.figures import Figure
from phenoatlas.report.maps import MOST_WELLS, sample_wells
from phenoatlas.report.plates import position_views


@dataclass(frozen=True)
class Before:
    """The raw `matrix` of some `rows` of the corrected table, and the figures of the position effect."""

    rows: np.ndarray
    matrix: np.ndarray
    position: list[Figure]

    @classmethod
    def of(cls, raw: Profiles, corrected: Profiles) -> Self:
        # A step that drops wells leaves no raw row to set beside each corrected one.
        raw = raw if len(raw) == len(corrected) else corrected
        return cls(np.arange(len(raw)), raw.matrix, position_views(raw, corrected))

    def sample(self, corrected: Profiles, highlighted: np.ndarray) -> Self:
        """The wells for the maps."""
        kept = sample_wells(corrected, highlighted) if len(self.rows) == len(corrected) else slice(None)
        return replace(self, rows=self.rows[kept], matrix=self.matrix[kept])

    def extended(self, raw: Profiles, total: int) -> Self:
        """With a share of new wells, which are the last of `total`."""
        if raw.matrix.shape[1] != self.matrix.shape[1]:
            return self
        new = spread_out(np.arange(len(raw)), max(MOST_WELLS // 12, MOST_WELLS * len(raw) // total))
        old = spread_out(np.arange(len(self.rows)), MOST_WELLS - len(new))
        rows = np.append(self.rows[old], total - len(raw) + new)
        return replace(self, rows=rows, matrix=np.concatenate([self.matrix[old], raw.matrix[new]]))

    def scaled(self) -> np.ndarray:
        """On one scale for all wells, which leaves the batch effects in."""
        names = tuple(map(str, range(self.matrix.shape[1])))
        wells = Profiles(self.matrix, names, pd.DataFrame(index=range(len(self.rows))))
        return Compress().fit_transform(Normalize(reference="all").fit_transform(wells)).matrix

    def arrays(self) -> dict[str, np.ndarray]:
        return {"rows": self.rows, "matrix": self.matrix, "position": np.array(json.dumps(self.position).encode())}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(arrays["rows"], arrays["matrix"], json.loads(arrays["position"].item()))
