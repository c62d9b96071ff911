"""The three views in Chromium, against the library. They share one page, so each test sets what it relies on."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import wring_jax as wj
from tests.explorer.driving import choose, enter, press, slide

MARKUP = "<img src=x onerror=alert(1)>$$x$$"
PRONOUNS = wj.words.Concept("he, him", "she, her", "two-means")
JOBS = "engineer, banker, nurse, receptionist"
DRAWN = "name => Bokeh.documents[0].get_model_by_name(name).data"


@pytest.fixture(scope="module")
def vectors():
    return wj.words.demo_vectors()


@pytest.fixture
def words(view):
    """The word view on the first example."""
    page = view("Words")
    choose(page, "example", "Your own words")
    press(page, "Start over")
    choose(page, "example", index=0)
    expect(page.locator(".evaluation input")).to_have_value(JOBS)
    expect(page.locator(".caption")).to_contain_text("Step 1 of 4")
    return page


def drawn(page, column, condition, name="frame"):
    """A column of what the plot shows, once a JavaScript condition on its `values` holds."""
    page.wait_for_function(f"name => {{ const values = ({DRAWN})(name).{column}; return {condition} }}", arg=name)
    return page.evaluate(f"name => Array.from(({DRAWN})(name).{column})", name)


def expect_weat(page, *stages):
    sizes = [wj.words.weat(stage, *wj.words.WEAT_TESTS["occupations"]).effect_size for stage in stages]
    expect(page.locator(".weat .effect_size td")).to_have_text(["Effect size", *(f"{size:z.3f}" for size in sizes)])


def test_images_show_the_librarys_ranking_and_shares(view):
    page, (gallery, queries) = view("Images"), wj.load_demo()
    choose(page, "listed", queries.ids[3])
    choose(page, "concept", "background")
    choose(page, "method", "projection")
    slide(page, "strength", "ArrowLeft")
    expect(page.locator(".finding")).to_contain_text(f"“{queries.ids[3]}”, projection at strength 0.95")
    rows, query = gallery.embeddings.astype(float), queries.embeddings[3].astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    edited = wj.fit(gallery, debias="background", method="projection", strength=0.95).apply(query)
    tops = {"before": np.argsort(-rows @ query)[:60], "after": np.argsort(-rows @ edited)[:60]}
    assert set(tops["before"]) != set(tops["after"])
    for side, top in tops.items():
        pictures = page.locator(f".results .{side} img").evaluate_all("all => all.map(i => i.naturalWidth && i.alt)")
        assert pictures == gallery.ids[top[:12]].tolist()
    for concept, labels in gallery.labels.items():
        lines = [line.split("\t") for line in page.locator(f".shares[aria-label={concept}] tr").all_inner_texts()[1:]]
        parts = (labels, *(labels.iloc[top] for top in tops.values()))
        expected = {group: [f"{100 * (part == group).mean():.1f}" for part in parts] for group in set(labels)}
        assert {line[0]: line[-3:] for line in lines} == expected


def test_without_the_model_images_say_so_and_keep_their_state(view):
    page = view("Images")
    before = page.locator(".finding").inner_text()
    choose(page, "method", "orth-cali")
    expect(page.locator(".method .problem:visible")).to_contain_text("needs the model")
    enter(page, "query", MARKUP)
    expect(page.locator(".query .problem")).to_contain_text("Choose one of the listed queries")
    expect(page.locator(".query input")).to_have_value(MARKUP)
    assert page.locator(".finding").inner_text() == before
    choose(page, "listed", index=1)
    choose(page, "method", "wring")
    expect(page.locator(".problem:visible")).to_have_count(0)
    expect(page.locator(".finding")).to_contain_text("wring at strength")


def test_words_step_through_the_librarys_frames(words, vectors):
    steps = wj.words.steps(vectors, "projection", PRONOUNS, evaluation=JOBS)
    for label, place in (("Next", 1), ("Next", 2), ("Last", 3), ("Back", 2), ("First", 0)):
        press(words, label)
        expect(words.locator(".caption")).to_contain_text(steps.frames[place].caption)
        x, y = np.concatenate(list(steps.frames[place].points.values())).T
        np.testing.assert_allclose(drawn(words, "x", f"Math.abs(values[0] - {x[0]}) < 1e-5")[:8], x, atol=1e-5)
        np.testing.assert_allclose(drawn(words, "y", "true")[:8], y, atol=1e-5)
    expect_weat(words, vectors, steps.vectors)
    choose(words, "word", "nurse")
    for side, stage in (("before", vectors), ("after", steps.vectors)):
        nearest = [found.word for found in wj.words.neighbours(stage, "nurse")["nurse"]]
        expect(words.locator(f".neighbours .{side}")).to_have_text(nearest)


def test_words_glide_between_frames(words):
    press(words, "Next")
    start = drawn(words, "x", "values.length == 9")[0]
    words.evaluate(
        """() => {
            const source = Bokeh.documents[0].get_model_by_name("frame")
            window.seen = []
            source.properties.data.change.connect(() => seen.push(source.data.x[0]))
        }"""
    )
    words.emulate_media(reduced_motion="no-preference")
    press(words, "Next")
    drawn(words, "x", "Math.abs(values[0]) < 1e-6")
    words.emulate_media(reduced_motion="reduce")
    seen = words.evaluate("seen")
    assert seen[0] == pytest.approx(start, abs=0.02) and seen == sorted(seen, reverse=True) and start > 0.1


def test_toggles_and_removal(words):
    press(words, "Next")
    drawn(words, "name", "values.includes('[concept]')")
    for label, column, condition in (
        ("Directions", "name", "values.length == 8"),
        ("Evaluation words", "name", "values.length == 4"),
        ("Labels", "label", "values.join('') == ''"),
    ):
        words.get_by_role("checkbox").nth(["Labels", "Directions", "Evaluation words"].index(label)).press("Space")
        drawn(words, column, condition)
    for box in words.get_by_role("checkbox").all():
        box.press("Space")
    drawn(words, "label", "values.includes('nurse') && values.length == 9")
    choose(words, "word", "nurse")
    press(words, "Remove word")
    assert "nurse" not in drawn(words, "name", "values.length == 8")
    expect(words.locator(".evaluation input")).to_have_value("engineer, banker, receptionist")


def test_a_mistake_is_explained_beside_its_control_and_loses_nothing(words):
    press(words, "Next")
    enter(words, "evaluation", f"docter, {MARKUP}")
    expect(words.locator(".evaluation .problem")).to_contain_text(MARKUP)
    expect(words.locator(".evaluation .problem")).to_contain_text("doctor")
    enter(words, "second", "")
    enter(words, "evaluation", "doctor")
    expect(words.locator(".subspace .problem")).to_contain_text("needs two groups")
    expect(words.locator(".evaluation .problem")).to_have_count(0)
    expect(words.locator(".caption")).to_contain_text("Step 2 of 4")
    assert "nurse" in drawn(words, "name", "true")


def test_wring_chains_on_projection_and_is_exported(words, vectors):
    press(words, "Chain from this result")
    expect(words.locator(".chain .note")).to_contain_text("then projection (he / she)")
    enter(words, "first", "king, queen")
    enter(words, "second", "boy, girl")
    choose(words, "method", "wring")
    first = wj.words.debias(vectors, "projection", PRONOUNS)
    second = wj.words.debias(first, "wring", wj.words.Concept("king, queen", "boy, girl"))
    expect_weat(words, first, second)
    with words.expect_download() as download:
        press(words, "CSV of these words")
    table = pd.read_csv(download.value.path(), index_col="word")
    assert table.index.tolist() == ["king", "queen", "boy", "girl", *JOBS.split(", ")]
    np.testing.assert_allclose(table, [second[word] for word in table.index], atol=1e-6)


def test_geometry_gives_the_terms_of_both_equations(view):
    page = view("Geometry")
    expect(page.locator(".projection .change .number")).to_have_text("+0.1298")
    slide(page, "omega", "ArrowLeft")
    slide(page, "angle", "PageDown")
    choose(page, "tilt", label="d₁ alone")
    model = wj.theory.five_d(np.arange(-20, 21) / 20, np.radians(80), "first")
    expected = {
        ".projection .factor": model.projection_terms.factor,
        ".projection .altering": model.projection_terms.altering,
        ".projection .change": model.change["projection"],
        ".wring .dampening": model.wring_terms["paper"].dampening,
        ".wring .change": model.change["wring"],
    }
    for cell, values in expected.items():
        expect(page.locator(f"{cell} .number")).to_have_text(f"{values[-2]:+.4f}")
    turned = np.asarray(model.edited["wring"])[-2, 1]
    assert drawn(page, "y", f"Math.abs(values[1] - {turned}) < 1e-5", "plane")[0] == 0


@pytest.mark.parametrize("name", ["Images", "Words", "Geometry"])
def test_a_view_fits_a_laptop_and_tab_reaches_every_control(view, name):
    page = view(name)
    controls = page.locator(":is(button, input, select, [role=slider]):visible")
    controls.evaluate_all("all => all.forEach(c => { c.reached = false; c.onfocus = () => c.reached = true })")
    page.get_by_role("button", name="Images").focus()
    for _ in range(controls.count() + 8):
        page.keyboard.press("Tab")
    assert controls.count() >= 7
    assert controls.evaluate_all("all => all.slice(1).filter(c => !c.reached).map(c => c.outerHTML)") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
