import pytest

from phenoatlas import build_atlas

HOSTILE = "</script><script>alert(1)</script><img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def atlas(small_screen, tmp_path_factory):
    screen = small_screen(effect=2)
    strongest = screen.truth["Metadata_Compound"][screen.truth["strength"].idxmax()]
    frame = screen.profiles.to_pandas().replace({strongest: HOSTILE, "plate_1": HOSTILE, "lab_1": HOSTILE})
    return build_atlas(frame.assign(**{HOSTILE: 1.0}), tmp_path_factory.mktemp("report") / "atlas")


def test_the_report_opens_offline_with_the_verdict_first_and_every_figure_drawn(atlas, open_page):
    page = open_page(atlas.report)
    assert page.inner_text("h1") == f"{atlas.hits['active'].sum()} of 80 perturbations differ from the controls."
    assert page.locator("figure").count() == page.locator("figure .js-plotly-plot").count() == 8
    assert HOSTILE in page.text_content("#dropped")
    page.select_option("#plate", index=1)
    page.set_viewport_size({"width": 380, "height": 800})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_hit_table_sorts_and_filters_and_names_stay_text(atlas, open_page):
    hits = open_page(atlas.report).locator("[data-table=hits]")
    for _ in range(2):
        hits.get_by_role("button", name="Effect").click()
    assert hits.locator("td").first.text_content() == HOSTILE
    hits.get_by_role("searchbox").fill("compound_007")
    assert hits.locator("tbody tr").count() == atlas.hits["Metadata_Compound"].str.contains("compound_007").sum()
