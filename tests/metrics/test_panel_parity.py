"""Each metric against scib-metrics, scikit-learn or a slow and plain version."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from sklearn import metrics as sk

from phenoatlas.metrics import space as spaces
from phenoatlas.metrics.estimates import NotApplicable
from phenoatlas.metrics.panel import score_panel
from phenoatlas.metrics.registry import METRICS
from phenoatlas.metrics.space import Scoring, Space


def make_space(distance="euclidean", wells=360, labels=12, batches=3, seed=0, even=True, **scoring):
    rng = np.random.default_rng(seed)
    label, batch = np.arange(wells) % labels, np.arange(wells) // labels % batches
    if not even:
        label, batch = rng.integers(labels, size=wells), rng.integers(batches, size=wells)
    batch[label < 2] %= 2
    shifts = rng.normal(size=(batches, 8))[batch]
    matrix = (rng.normal(size=(labels, 8))[label] + rng.normal(size=(wells, 8)) + 0.4 * shifts).astype(np.float32)
    return Space(matrix, label, batch, Scoring(distance=distance, **scoring), (matrix + shifts).astype(np.float32))


def value(name, space):
    return METRICS[name].measure(space, np.ones((1, len(space.sizes)))).values[0]


@pytest.fixture(scope="module")
def scib():
    return pytest.importorskip("scib_metrics")


def peer_neighbours(space):
    from scib_metrics.nearest_neighbors import NeighborsResults

    distances = cdist(space.matrix, space.matrix, space.scoring.distance)
    return NeighborsResults(np.argsort(distances)[:, :90], np.sort(distances)[:, :90])


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_lisi_and_label_silhouette_agree_with_scib_metrics(scib, distance):
    space = make_space(distance)
    found = peer_neighbours(space)
    assert value("ilisi", space) == pytest.approx(scib.ilisi_knn(found, space.batch), abs=1e-3)
    assert value("clisi", space) == pytest.approx(scib.clisi_knn(found, space.label), abs=1e-3)
    peer = scib.silhouette_label(space.matrix, space.label, metric=distance)
    assert value("label_asw", space) == pytest.approx(peer, abs=1e-4)


def test_the_other_silhouettes_pcr_and_connectivity_agree_with_scib_metrics(scib):
    space = make_space(graph_neighbours=5)
    matrix, label, batch = space.matrix, space.label, space.batch
    assert value("batch_asw", space) == pytest.approx(scib.silhouette_batch(matrix, label, batch), abs=1e-4)
    assert value("isolated_asw", space) == pytest.approx(scib.isolated_labels(matrix, label, batch), abs=1e-4)
    peer = scib.pcr_comparison(space.before, matrix, batch, categorical=True)
    assert 0.3 < value("pcr", space) == pytest.approx(peer, abs=1e-3)
    # The paper's graph is symmetric, and the peer's is not until it is made so.
    graph = peer_neighbours(space).subset_neighbors(5).knn_graph_distances
    peer = scib.graph_connectivity(SimpleNamespace(knn_graph_distances=graph + graph.T), label)
    assert 1 > value("graph_connectivity", space) == pytest.approx(peer)


def test_kbet_agrees_with_scib_metrics_where_a_neighbourhood_is_a_small_part_of_its_label(scib):
    space = make_space(wells=2000, labels=2, batches=2)
    space.matrix -= 0.12 * (space.before - space.matrix) * 2
    peers = []
    for rows in (space.label == 0, space.label == 1):
        part = Space(space.matrix[rows], space.label[rows], space.batch[rows], space.scoring)
        peers.append(scib.kbet(peer_neighbours(part).subset_neighbors(70), part.batch)[0])
    assert 0.1 < value("kbet", space) < 0.9
    assert value("kbet", space) == pytest.approx(np.mean(peers), abs=0.07)


def test_the_graph_has_umaps_weights():
    space = make_space(wells=60, graph_neighbours=10)
    distances, weights = cdist(space.matrix, space.matrix), np.zeros((60, 60))
    for row, near in enumerate(np.argsort(distances)[:, 1:10]):
        gaps = distances[row, near] - distances[row, near[0]]
        width = brentq(lambda width, gaps=gaps: np.exp(-gaps / width).sum() - np.log2(10), 1e-6, 100)
        weights[row, near] = np.exp(-gaps / width)
    np.testing.assert_allclose(space.graph.toarray(), weights + weights.T - weights * weights.T, atol=1e-3)


def plain_kbet(space, rows):
    batch, count = space.batch[rows], rows.sum()
    kinds, sizes = np.unique(batch, return_counts=True)
    k = min(int(np.clip(sizes.mean() // 4, 10, 70)), count // 2)
    passed, lopsided = [], np.lexsort([batch, np.bincount(batch)[batch]])[:k]
    for near in [lopsided, *np.argsort(cdist(space.matrix[rows], space.matrix[rows], space.scoring.distance))[:, :k]]:
        statistic = stats.chisquare((batch[near, None] == kinds).sum(0), k * sizes / count).statistic
        passed.append(stats.chi2.sf(statistic * (count - 1) / (count - k), len(kinds) - 1) >= 0.05)
    return None if passed[0] else np.mean(passed[1:])


def test_kbet_fails_separate_batches_unless_it_has_too_few_wells_to_tell():
    def apart(wells):
        space = make_space(wells=wells, labels=12, batches=5)
        space.batch = np.arange(wells) // 12 % 5
        space.matrix += 50 * space.batch[:, None]
        return space

    assert value("kbet", apart(600)) == 0
    with pytest.raises(NotApplicable, match="enough in each batch"):
        value("kbet", apart(120))


@settings(max_examples=12)
@given(st.sampled_from(["euclidean", "cosine"]), st.integers(3, 30), st.integers(2, 5), st.integers(0, 99))
def test_uneven_designs_agree_with_plain_versions(distance, labels, batches, seed):
    space = make_space(distance, 100, labels, batches, seed, even=False, resolutions=(0.5, 2.0))
    matrix, label, batch, replicated = space.matrix, space.label, space.batch, space.replicated
    widths = (sk.silhouette_samples(matrix, label, metric=distance) + 1) / 2
    assert value("label_asw", space) == pytest.approx(widths[replicated].mean(), abs=1e-3)

    best = max(space.clusterings, key=lambda cluster: sk.normalized_mutual_info_score(label, cluster))
    assert value("nmi", space) == pytest.approx(sk.normalized_mutual_info_score(label, best))
    assert value("ari", space) == pytest.approx(sk.adjusted_rand_score(label, best))

    groups = [label == each for each in np.unique(label[replicated])]
    spans = [len(set(batch[rows])) for rows in groups]
    isolated = [rows for rows, span in zip(groups, spans, strict=True) if span == min(spans)]
    clusters = [cluster == each for cluster in space.clusterings for each in np.unique(cluster)]
    f1 = [max(2 * (rows & cluster).sum() / (rows.sum() + cluster.sum()) for cluster in clusters) for rows in isolated]
    assert value("isolated_f1", space) == pytest.approx(np.mean(f1))
    assert value("isolated_asw", space) == pytest.approx(np.mean([widths[rows].mean() for rows in isolated]), abs=1e-3)

    mixed, mixing = [rows for rows, span in zip(groups, spans, strict=True) if 1 < span < rows.sum()], []
    for rows in mixed:
        by_batch = sk.silhouette_samples(matrix[rows], batch[rows], metric=distance)
        mixing.append(np.mean(1 - np.abs(by_batch[np.bincount(batch[rows])[batch[rows]] > 1])))
    assert value("batch_asw", space) == pytest.approx(np.mean(mixing), abs=1e-3)

    tested = [plain_kbet(space, rows) for rows in mixed if rows.sum() >= 10]
    if tested := [share for share in tested if share is not None]:
        assert value("kbet", space) == pytest.approx(np.mean(tested))
    else:
        with pytest.raises(NotApplicable, match="10 wells"):
            value("kbet", space)


def test_sampled_silhouettes_state_an_error_that_holds(monkeypatch):
    exact = value("label_asw", make_space(wells=2000))
    monkeypatch.setattr(spaces, "MOST_SILHOUETTES", 200)
    sampled = METRICS["label_asw"].measure(make_space(wells=2000), np.ones((1, 12)))
    error = float(sampled.note.split()[-1])
    assert sampled.wells == 200
    assert 0 < abs(sampled.values[0] - exact) < 3 * error < 0.02


RULES = {
    "cross_batch_map": (lambda s: ~s.Batch & ~s.Well, lambda s, control: ~s.Batch & ~control),
    "map": (lambda s: ~s.Batch, lambda s, control: s.Plate & ~control),
    "negcon_map": (lambda s: ~s.Well, lambda s, control: s.Plate & control),
    "nonrep_map": (lambda s: s.Compound, lambda s, control: s.Plate & ~control),
}


@pytest.mark.parametrize("name", RULES)
def test_each_map_follows_its_pair_rule(small_screen, name):
    screen = small_screen(compounds=30, effect=2).profiles
    screen = screen.with_matrix((screen.matrix - screen.matrix.mean(0)) / screen.matrix.std(0))
    keys = screen.metadata.rename(columns=lambda column: column.removeprefix("Metadata_")).assign(
        Batch=screen.design.batch
    )
    similarity, control, (positive, negative) = (
        1 - cdist(*[screen.matrix] * 2, "cosine"),
        screen.design.control,
        RULES[name],
    )
    precision = {}
    for row in np.flatnonzero(~control):
        same = SimpleNamespace(
            **{k: keys[k].to_numpy() == keys[k][row] for k in ("Batch", "Plate", "Well", "Compound")}
        )
        positives = same.Compound & positive(same) & (np.arange(len(keys)) != row)
        ranked = positives | (~same.Compound & negative(same, control))
        precision[row] = sk.average_precision_score(positives[ranked], similarity[row, ranked])
    truth = pd.Series(precision).groupby(keys["Compound"]).mean().mean()
    found = score_panel(screen, metrics=[name]).estimates[name]
    assert (found.values[0], found.wells, found.labels) == (pytest.approx(truth, abs=1e-4), 320, 30)
