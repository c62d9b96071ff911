"""The three views in Chromium, against the library. Each test opens its own address."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import wring_jax as wj
from tests.explorer.driving import choose, enter, press, saved, slide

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
    expect(page.locator(".caption")).to_contain_text("Step 1 of 4")
    return page


def drawn(page, column, condition, name="frame"):
    """A column of what the plot shows, once a JavaScript condition on its `values` holds."""
    page.wait_for_function(f"name => {{ const values = ({DRAWN})(name).{column}; return {condition} }}", arg=name)
    return page.evaluate(f"name => Array.from(({DRAWN})(name).{column})", name)


def expect_weat(page, *stages):
    sizes = [wj.words.weat(stage, *wj.words.WEAT_TESTS["occupations"]).effect_size for stage in stages]
    cells = ["Effect size", *(f"{size:z.3f}" for size in sizes), "-"][:3]
    expect(page.locator(".weat .effect_size td")).to_have_text(cells)


def expect_saved(page, vectors):
    table = pd.read_csv(saved(page, "CSV of these words"), index_col="word")
    np.testing.assert_allclose(table, [vectors[word] for word in table.index], atol=1e-6)
    return ", ".join(table.index)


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
        lines = [line.split("\t") for line in page.locator(f".shares[aria-label={concept}] .group").all_inner_texts()]
        parts = (labels, *(labels.iloc[top] for top in tops.values()))
        expected = {group: [f"{100 * (part == group).mean():.1f}" for part in parts] for group in set(labels)}
        assert {line[0]: line[-3:] for line in lines} == expected
    expect(page.locator(".shares .counts").first.locator(".number")).to_have_text(["600", "60", "60"])

    top = pd.read_csv(saved(page, "Save the top 60 ids"), dtype=str)
    assert set(top["after"]) == set(gallery.ids[tops["after"]]) and set(top["query"]) == {queries.ids[3]}
    shares = pd.read_csv(saved(page, "Save the shares"), index_col=["concept", "group"]).loc["colour"]
    assert shares["after_count"].to_dict() == gallery.labels["colour"].iloc[tops["after"]].value_counts().to_dict()
    picture = Image.open(saved(page, "Save a picture"))
    assert picture.format == "PNG" and len(picture.getcolors(1 << 24)) > 5000  # it has the thumbnails


def test_without_the_model_images_say_so_in_place_of_results(view):
    page = view("Images")
    choose(page, "directions", "text")
    expect(page.locator(".status .failed")).to_contain_text("wring:text needs the model")
    expect(page.locator(".finding")).to_be_hidden()
    enter(page, "query", MARKUP)
    expect(page.locator(".query .problem")).to_contain_text("Choose one of the listed queries")
    expect(page.locator(".query input")).to_have_value(MARKUP)
    choose(page, "listed", index=1)
    choose(page, "method", "leace")
    expect(page.locator(".finding")).to_contain_text("leace at strength")
    expect(page.locator(".problem:visible, .failed:visible, .field.directions:visible")).to_have_count(0)


def test_a_query_that_names_a_group_is_not_called_debiased_until_it_is(view):
    page = view("Images", "images.concept=colour&images.query=a red character")
    expect(page.locator(".finding")).to_contain_text("is not edited")
    expect(page.locator(".shares h3").first).to_contain_text("colour (not edited)")
    page.get_by_role("checkbox").press("Space")
    expect(page.locator(".shares h3").first).to_contain_text("colour (debiased)")


def test_the_address_restores_every_view(view):
    page = view("Images")
    choose(page, "concept", "colour")
    slide(page, "strength", "ArrowLeft")
    expect(page.locator(".finding")).to_contain_text("0.95 takes the gap for colour")
    press(page, "Geometry")
    slide(page, "omega", "ArrowLeft")
    press(page, "Words")
    press(page, "Chain from this result")
    expect(page.locator(".first input")).to_have_value("")
    choose(page, "example", index=6)
    press(page, "Next")
    expect(page.locator(".caption")).to_contain_text("Step 2 of 4")
    panels = {"Words": ".weat table", "Images": ".finding", "Geometry": ".equations .wring table"}
    texts = {name: page.locator(panel).text_content() for name, panel in panels.items()}
    page.goto(page.url + "&geometry.angle=wide")
    expect(page.locator(".caption")).to_contain_text("Step 2 of 4")
    expect(page.locator(".chain .meaning")).to_contain_text("then projection (he / she)")
    expect(page.locator(".address")).to_contain_text("ignored: geometry.angle")
    for name, panel in panels.items():
        press(page, name)
        expect(page.locator(panel)).to_have_text(texts[name])
        expect(page.locator(panel)).to_be_visible()
        expect(page.locator(".view:visible")).to_have_count(1)


def test_a_slow_fit_shows_progress_blocks_no_other_tab_and_skips_superseded_choices(view, address, gate):
    page = view("Images")
    choose(page, "method", "held")
    expect(page.locator(".method .meaning")).to_have_text("Waits until a test lets it go on.")
    expect(page.locator(".status .working")).to_contain_text("Fitting held for shape")
    expect(page.locator(".status .working")).to_be_in_viewport()
    expect(page.locator(".output")).to_have_css("opacity", "0")
    with page.context.new_page() as second:
        second.goto(f"{address}?images.method=projection&images.concept=colour")
        expect(second.locator(".finding")).to_contain_text("projection at strength")
    choose(page, "concept", "colour")
    expect(page.locator(".status .working")).to_contain_text("Fitting held for colour")
    choose(page, "concept", "background")
    expect(page.locator(".status .working")).to_contain_text("Waiting")
    choose(page, "method", "wring")
    page.wait_for_url("**/*method=wring*")
    (gate / "open").touch()
    expect(page.locator(".finding")).to_contain_text("wring at strength 1.00 takes the gap for background")
    expect(page.locator(".output")).to_have_css("opacity", "1")
    assert len(list(gate.glob("fit-*"))) == 2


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
            let now = 0
            performance.now = () => now += 35  // a clock that a busy machine cannot hurry
            source.properties.data.change.connect(() => seen.push(source.data.x[0]))
        }"""
    )
    words.emulate_media(reduced_motion="no-preference")
    press(words, "Next")
    drawn(words, "x", "Math.abs(values[0]) < 1e-6")
    words.emulate_media(reduced_motion="reduce")
    seen = words.evaluate("seen")
    assert seen[0] == pytest.approx(start, abs=0.02) and seen == sorted(seen, reverse=True) and start > 0.1
    assert len(set(seen)) > 2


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
    expect(words.locator(".neighbours .before").first).not_to_have_text("engineers")
    words.get_by_role("button", name="Remove word").dblclick(delay=150, force=True)
    assert "nurse" not in drawn(words, "name", "values.length == 8")
    expect(words.locator(".evaluation input")).to_have_value("engineer, banker, receptionist")
    expect(words.locator(".first input")).to_have_value("he, him")


def test_pairs_are_removed_whole_and_their_variance_is_shown(words, vectors):
    choose(words, "example", index=3)
    pairs = [
        np.array([vectors[word] / np.linalg.norm(vectors[word]) for word in group])
        for group in wj.words.EXAMPLES[3].concept.groups
    ]
    spread = np.linalg.svd(pairs[0] - pairs[1], compute_uv=False) ** 2
    expect(words.locator(".variance")).to_contain_text(f"[concept] holds {spread[0] / spread.sum():.0%}")
    choose(words, "word", "woman")
    press(words, "Remove word")
    expect(words.locator(".first input")).to_have_value("he, boy, him")
    expect(words.locator(".second input")).to_have_value("she, girl, her")
    enter(words, "second", "she, girl, Him")
    expect(words.locator(".second .problem")).to_contain_text("Both seed lists have 'him'")


def test_a_mistake_is_explained_beside_its_control_and_loses_nothing(words):
    press(words, "Next")
    enter(words, "evaluation", f"docter, {MARKUP}")
    expect(words.locator(".evaluation .problem")).to_contain_text(MARKUP)
    expect(words.locator(".evaluation .problem")).to_contain_text("doctor")
    enter(words, "second", "")
    enter(words, "evaluation", "doctor")
    expect(words.locator(".subspace .problem")).to_contain_text("needs two groups")
    expect(words.locator(".evaluation .problem")).to_have_count(0)
    expect(words.locator(".status .failed")).to_contain_text("needs two groups")
    enter(words, "second", "she")
    expect(words.locator(".caption")).to_contain_text("Step 2 of 4")


def test_a_chained_run_is_the_new_before_and_never_runs_twice(words, vectors):
    first = wj.words.debias(vectors, "projection", PRONOUNS)
    press(words, "Chain from this result")
    expect(words.locator(".chain .meaning")).to_contain_text("then projection (he / she)")
    expect_weat(words, first)
    choose(words, "word", "banker")
    press(words, "Remove word")
    assert expect_saved(words, first) == "engineer, nurse, receptionist"
    choose(words, "example", index=0)
    expect(words.locator(".status .failed")).to_contain_text("already debiased")
    enter(words, "first", "king, queen")
    enter(words, "second", "boy, girl")
    choose(words, "method", "wring")
    second = wj.words.debias(first, "wring", wj.words.Concept("king, queen", "boy, girl"))
    expect_weat(words, first, second)
    assert expect_saved(words, second) == f"king, queen, boy, girl, {JOBS}"


def test_starting_over_drops_the_chain_even_after_a_misspelling(words, vectors):
    press(words, "Chain from this result")
    expect(words.locator(".first input")).to_have_value("")
    enter(words, "evaluation", "docter, nurse")
    expect(words.locator(".evaluation .problem")).to_contain_text("docter")
    press(words, "Start over")
    expect(words.locator(".chain .meaning")).to_have_text("Runs start from the demo vectors (4,000 words).")
    expect_weat(words, vectors)
    press(words, "CSV of all")
    expect(words.locator(".export .problem")).to_contain_text("Nothing was saved")
    enter(words, "evaluation", "doctor, nurse")
    once = wj.words.debias(vectors, "projection", PRONOUNS)
    whole = wj.words.load(saved(words, "CSV of all"))
    assert whole.words == once.words
    np.testing.assert_allclose(whole.matrix, once.matrix, atol=1e-6)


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
def test_a_view_fits_a_laptop_and_a_phone_and_tab_reaches_every_control(view, name):
    page = view(name)
    controls = page.locator(":is(button:enabled, input, select, [role=slider]):visible")
    controls.evaluate_all("all => all.forEach(c => { c.reached = false; c.onfocus = () => c.reached = true })")
    page.get_by_role("button", name="Images").focus()
    for _ in range(controls.count() + 8):
        page.keyboard.press("Tab")
    assert controls.count() >= 7
    assert controls.evaluate_all("all => all.slice(1).filter(c => !c.reached).map(c => c.outerHTML)") == []
    for width in (1280, 1024, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(f"document.documentElement.scrollWidth <= {width}", timeout=20_000)
        assert page.locator(".scroll").evaluate_all("all => all.every(s => s.scrollWidth <= s.clientWidth)")
