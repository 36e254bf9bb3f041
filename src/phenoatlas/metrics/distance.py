"""Is a single well farther from the controls than controls are?"""

import numpy as np

from phenoatlas.metrics.agreement import LIBRARY
from phenoatlas.profiles.blocks import members, parallel
from phenoatlas.profiles.design import FEWEST_CONTROLS
from phenoatlas.profiles.groups import MAD_TO_SD, distinct_in, lengths, median
from phenoatlas.profiles.table import Profiles

CLIP = 6.0


def distance_test(profiles: Profiles) -> tuple[np.ndarray, np.ndarray, float]:
    """Each well's distance (1 for a typical control), the share of controls as far, and the least that share can be.

    Features are scaled by all of a plate's wells. Scaling by its controls, here or upstream, would fit them alone
    and leave every other well looking far.
    """
    design, matrix = profiles.design, profiles.matrix
    distance, labels = np.full(len(matrix), np.nan), distinct_in(design.block, design.label)

    def work(rows: np.ndarray) -> None:
        rows = rows[matrix[rows].any(1)]
        if len(rows) < FEWEST_CONTROLS:
            return
        values, control = matrix[rows], design.control[rows]
        values -= median(values)
        size = np.abs(values)
        scale = MAD_TO_SD * median(size)
        scale = np.where(scale > 0, scale, size.mean(0))
        values /= np.where(scale > 0, scale, 1)
        np.clip(values, -CLIP, CLIP, out=values)
        controls, spread = control.sum(), 1.0
        # A library's median is untreated cells, and unlike controls at the edge it stands for the whole plate.
        if labels[design.block[rows[0]]] < LIBRARY and controls >= FEWEST_CONTROLS:
            values -= values[control].mean(0)
            spread = np.sqrt(1 + np.where(control, -1, 1) / controls)
        distance[rows] = lengths(values) / spread

    parallel(work, members(design.block))
    null = np.sort(distance[design.control & ~np.isnan(distance)])
    typical = null if len(null) else distance[~np.isnan(distance)]
    relative = distance / (np.median(typical) or 1) if len(typical) else distance
    if not len(null):
        return relative, np.full(len(matrix), np.nan), np.nan
    as_far = len(null) - np.searchsorted(null, np.nan_to_num(distance) * (1 - 1e-6))
    return relative, (1 + as_far) / (1 + len(null)), 1 / (1 + len(null))
