"""The metrics of Arevalo et al., by name. Higher is better in all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from phenoatlas.metrics import conservation, mixing
from phenoatlas.metrics.estimates import Estimate
from phenoatlas.metrics.replicates import Replicates


@dataclass(frozen=True)
class Metric:
    """`measure` takes the `Space` of each context, or the screen's `Replicates`, and the labels' weights."""

    title: str
    kind: Literal["batch", "biology"]
    measure: Callable[[Any, np.ndarray], Estimate]
    meaning: str
    takes: Literal["space", "replicates"] = "space"
    needs_batches: bool = False


def _batch(title: str, measure: Callable[[Any, np.ndarray], Estimate], meaning: str) -> Metric:
    return Metric(title, "batch", measure, meaning, needs_batches=True)


def _retrieval(title: str, measure: Callable[[Any, np.ndarray], Estimate], meaning: str) -> Metric:
    return Metric(title, "biology", measure, meaning, takes="replicates")


RETRIEVAL = "cross_batch_map"
METRICS = {
    RETRIEVAL: _retrieval(
        "Cross-batch mAP", Replicates.cross_batch, "Searching the other batches, a well finds its replicates first."
    ),
    "batch_asw": _batch("Batch ASW", mixing.batch_silhouette, "Replicates are no closer within a batch than between."),
    "pcr": _batch("PCR", mixing.variance_removed, "How much of the batches' share of the variance is gone."),
    "graph_connectivity": _batch(
        "Graph connectivity", mixing.graph_connectivity, "Replicates are linked to one another as neighbours."
    ),
    "kbet": _batch("kBET", mixing.kbet, "A well's nearest replicates come from the batches in fair shares."),
    "ilisi": _batch("iLISI", mixing.batch_lisi, "A well's neighbours come from many batches."),
    "clisi": Metric("cLISI", "biology", conservation.label_lisi, "A well's neighbours have few different labels."),
    "nmi": Metric("NMI", "biology", conservation.cluster_nmi, "Clusters of wells tell which label they have."),
    "ari": Metric("ARI", "biology", conservation.cluster_ari, "Pairs of wells that cluster together are replicates."),
    "label_asw": Metric(
        "Label ASW", "biology", conservation.label_silhouette, "Replicates are closer than the nearest other label is."
    ),
    "isolated_f1": Metric(
        "Isolated F1",
        "biology",
        conservation.isolated_f1,
        "The labels in the fewest batches have clusters of their own.",
        needs_batches=True,
    ),
    "isolated_asw": Metric(
        "Isolated ASW",
        "biology",
        conservation.isolated_silhouette,
        "Label ASW for the labels in the fewest batches.",
        needs_batches=True,
    ),
    "map": _retrieval(
        "mAP", Replicates.preprint, "Replicates in other batches rank ahead of other labels on the well's own plate."
    ),
    "fraction_significant": _retrieval(
        "Fraction significant", Replicates.significant, "The share of labels whose mAP beats chance, at q < 0.05."
    ),
    "negcon_map": _retrieval(
        "Control mAP", Replicates.against_controls, "Replicates in other positions rank ahead of the plate's controls."
    ),
    "nonrep_map": _retrieval(
        "Non-replicate mAP", Replicates.against_others, "Any replicates rank ahead of other labels on the plate."
    ),
}
