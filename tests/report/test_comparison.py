import numpy as np
import pytest
from scipy.spatial.distance import cdist

from phenoatlas.compare.run import compare_methods
from phenoatlas.report import maps

HOSTILE = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def screen(small_screen):
    return small_screen(compounds=20, effect=2, features=30, plates_per_batch=1)


def test_the_report_opens_offline_with_the_verdict_first_and_names_stay_text(screen, tmp_path, open_page):
    strongest = screen.truth["Metadata_Compound"][screen.truth["strength"].idxmax()]
    frame = screen.profiles.to_pandas().replace({strongest: HOSTILE, "lab_1": HOSTILE})
    found = compare_methods(frame, tmp_path, methods="combat", maps="tsne")
    page = open_page(found.report)
    assert page.inner_text("h1") == found.headline
    assert page.locator("figure").count() == page.locator("figure .js-plotly-plot").count() == 6
    assert page.locator("#plane .annotation").count() == 3
    shown = page.locator("#scores tr", has_text="iLISI").locator("td").all_inner_texts()
    assert shown[:3] == [f"{value:.2f}" for value in found.scores.query("metric == 'ilisi'")["value"]]
    assert page.locator("#colouring option").all_inner_texts() == ["Batch (Source)", "Microscope", "Compound"]
    assert HOSTILE in page.inner_text("#legend")
    page.select_option("#colouring", "Compound")
    assert HOSTILE in page.inner_text("#legend")
    assert page.locator("#map-0 .point").count() == len(frame)
    page.set_viewport_size({"width": 380, "height": 800})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_screen_that_cannot_be_ranked_still_gets_a_page(small_screen, tmp_path, open_page):
    screen = small_screen(shared_compounds=False, features=20).profiles
    found = compare_methods(screen, tmp_path, methods="combat", maps="none")
    page = open_page(found.report)
    assert "cannot rank" in page.inner_text("h1")
    assert "Does not apply: no label is in two batches" in page.inner_text("#scores")
    assert "nan" not in page.inner_text("main").lower().split()


def test_mde_keeps_clusters_together_is_seeded_and_takes_collapsed_data():
    pytest.importorskip("pymde")
    rng, cluster = np.random.default_rng(0), np.arange(200) % 5
    matrix = (3 * rng.normal(size=(5, 20))[cluster] + rng.normal(size=(200, 20))).astype(np.float32)
    points = maps.draw_mde(matrix, 0)
    assert np.mean(cluster[np.argsort(cdist(points, points))[:, 1]] == cluster) > 0.95
    np.testing.assert_allclose(maps.draw_mde(matrix, 0), points, atol=1e-3)
    for flat in (0 * matrix, 0 * matrix + 1, matrix[cluster % 2]):
        assert np.isfinite(maps.draw_mde(flat, 0)).all()


def test_without_pymde_the_maps_are_tsne(monkeypatch):
    monkeypatch.setattr(maps, "find_spec", lambda name: None)
    assert maps.choose_map("auto") == "tsne"


def test_positive_controls_and_the_tightest_compounds_are_highlighted(table):
    rng, label = np.random.default_rng(0), np.arange(30).repeat(6)
    matrix = rng.normal(size=(30, 200))[label] + (0.2 + label[:, None] / 10) * rng.normal(size=(180, 200))
    wells = table(matrix, {"positive": "Compound=c29"}, Compound=[f"c{each:02d}" for each in label])
    assert set(maps.MapSample(wells, "none", 0).highlighted) == {29, *range(9)}
