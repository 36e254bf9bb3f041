"""Write a correction of your own, rank it beside the built-in ones, and build an atlas that takes new plates."""

from dataclasses import dataclass

import numpy as np

import phenoatlas
from phenoatlas.prepare.normalize import Normalize
from phenoatlas.prepare.tails import Compress
from phenoatlas.profiles.step import Correction


@dataclass(kw_only=True)
class DropControlTrends(Correction):
    """Project out the directions in which the negative controls vary most."""

    name = "drop_control_trends"
    directions: int = 3

    def _fit_context(self, profiles):
        controls = profiles.matrix[profiles.design.control]
        return {"trends": np.linalg.svd(controls - controls.mean(0), full_matrices=False)[2][: self.directions]}

    def _correct(self, profiles, state):
        return profiles.matrix - profiles.matrix @ state["trends"].T @ state["trends"]


screen = phenoatlas.simulate(wells=96, controls=16, compounds=80, plates_per_batch=1).profiles
recipe = phenoatlas.Recipe.of([Normalize(), Compress(), DropControlTrends()], name="drop trends")
comparison = phenoatlas.compare_methods(screen, "comparison", methods=["auto", "harmony", recipe], maps="none")
print(comparison.ranking[["method", "cross_batch_map"]])

plates = screen.to_pandas()
atlas = phenoatlas.build_atlas(plates.query("Metadata_Source != 'lab_3'"), "atlas", method=recipe)
print(atlas.map(plates.query("Metadata_Source == 'lab_3'")).alignment)
