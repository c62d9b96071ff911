"""The three views in Chromium, against the library. Each test opens its own address."""

import subprocess
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import wring_jax as wj
from tests.explorer.driving import LONG_QUERIES, choose, enter, explorer, press, saved, slide

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>$$x$$"
PRONOUNS = wj.words.Concept("he, him", "she, her", "two-means")
JOBS = "engineer, banker, nurse, receptionist"
DRAWN = "name => Bokeh.documents[0].get_model_by_name(name).data"
SAVER = "[...Bokeh.documents[0].all_models].find(model => model.tags[1] == 'comparison.png')"
PICTURE_TEXT = f"""() => {{
    const picture = new DOMParser().parseFromString({SAVER}.tags[2], "image/svg+xml")
    return [...picture.querySelectorAll("text")].map(line => line.textContent).join(" ")
}}"""
LABEL_PLACE = """word => {
    const source = Bokeh.documents[0].get_model_by_name("frame"), row = source.data.name.indexOf(word)
    const plot = Bokeh.index.query_one(view => view.model.css_classes?.includes("frame"))
    plot.el.scrollIntoView()
    const {left, top} = plot.el.getBoundingClientRect(), {x_scale, y_scale} = plot.frame
    return [left + x_scale.compute(source.data.label_x[row]), top + y_scale.compute(source.data.label_y[row])]
}"""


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
    members = {name: pd.get_dummies(labels) for name, labels in gallery.labels.items() if name != "background"}
    gaps = {
        name: [(table.iloc[top].mean() - table.mean()).abs().max() for top in tops.values()]
        for name, table in members.items()
    }
    other, (before, after) = max(gaps.items(), key=lambda item: item[1][1] - item[1][0])
    side_effect = f"gap for {other} rises most, from {100 * before:.1f} to {100 * after:.1f}"
    expect(page.locator(".finding")).to_contain_text(side_effect)

    top = pd.read_csv(saved(page, "Save the top 60 ids"), dtype=str)
    assert top.loc[0, ["model", "top_k", "min_group"]].tolist() == [gallery.model, "60", "default"]
    assert set(top["after"]) == set(gallery.ids[tops["after"]]) and set(top["query"]) == {queries.ids[3]}
    shares = pd.read_csv(saved(page, "Save the shares"), index_col=["concept", "group"]).loc["colour"]
    assert shares["after_count"].to_dict() == gallery.labels["colour"].iloc[tops["after"]].value_counts().to_dict()
    assert shares["gallery"].to_dict() == pytest.approx(gallery.labels["colour"].value_counts(normalize=True).to_dict())
    assert shares["gallery_name"].str.contains("600 images").all()
    picture = Image.open(saved(page, "Save a picture"))
    assert picture.format == "PNG" and len(picture.getcolors(1 << 24)) > 5000  # it has the thumbnails
    text = page.evaluate(PICTURE_TEXT)
    assert side_effect in text and gallery.model in text and "Top k: 60" in text


def test_a_picture_is_saved_despite_a_control_character_and_a_failure_is_reported(view):
    page = view("Images", "images.query=a %08 bell")
    assert Image.open(saved(page, "Save a picture")).format == "PNG"
    page.evaluate(f"() => {{ ({SAVER}).tags = [-1, 'comparison.png', '<svg'] }}")
    expect(page.locator(".export .problem")).to_contain_text("nothing was saved")


@pytest.mark.parametrize("query", LONG_QUERIES, ids=["Japanese", "wide letters"])
def test_a_picture_holds_the_whole_of_a_long_query(view, query):
    if not query.isascii() and not subprocess.getoutput("fc-list :lang=ja").startswith("/"):
        pytest.skip("no font has Japanese letters")
    page = view("Images", f"images.query={query}")
    pixels = np.asarray(Image.open(saved(page, "Save a picture")).convert("L"))
    assert query in page.evaluate(PICTURE_TEXT).replace(" ", "")
    assert pixels[:, -30:].min() == 255 and pixels[:200, -400:].min() < 100  # the lines are full, and end in time


@pytest.fixture
def patchy_gallery(tmp_path):
    """The demo, with a concept of rare groups, and one that only the first query's worst matches are labelled for."""
    gallery, queries = wj.load_demo()
    scores = gallery.embeddings @ queries.embeddings[0].astype(float) / np.linalg.norm(gallery.embeddings, axis=1)
    ranks = np.argsort(np.argsort(-scores))
    labels = {
        "maker": [f"rare {rank % 20}" if rank < 40 else "ab"[rank % 2] for rank in ranks],
        "checked": [None if rank < 500 else "ab"[rank % 2] for rank in ranks],
    }
    wj.Store(gallery.ids, gallery.embeddings, pd.DataFrame(labels), source=gallery.source).save(tmp_path / "g.parquet")
    queries.save(tmp_path / "q.parquet")
    return tmp_path / "g.parquet", "--queries", tmp_path / "q.parquet"


def test_a_tab_outlives_its_server_and_says_how_the_next_one_differs(view, patchy_gallery):
    with view("Images").context.new_page() as page:
        with explorer(*patchy_gallery) as address:
            page.goto(address)
            page.wait_for_url("**/*images.concept=maker*top_k=60*")
            expect(page.locator(".before figcaption")).to_have_text([f"rare {rank}" for rank in range(12)])
            expect(page.locator(".shares[aria-label=maker]")).to_contain_text("other (rare)")
            choose(page, "concept", "checked")
            expect(page.locator(".finding")).to_contain_text("none of the top 60 has a label for checked before")
            expect(page.locator(".address")).to_be_hidden()
        with explorer(*patchy_gallery, "--top-k", 30, "--port", urlsplit(address).port):
            expect(page.locator(".address")).to_contain_text("top-k was 60, and here is 30")
            expect(page.locator(".finding")).to_contain_text("none of the top 30 has a label for checked")
            page.wait_for_url("**/*images.concept=checked*top_k=30*")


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
    expect(page.locator(".finding")).to_contain_text("The query names the group red, so")
    expect(page.locator(".finding")).to_contain_text("tick “Edit a query that names a group”")
    expect(page.locator(".shares h3").first).to_contain_text("colour (not edited)")
    page.get_by_role("checkbox", name="Edit a query that names a group").press("Space")
    expect(page.locator(".shares h3").first).to_contain_text("colour (debiased)")
    page.get_by_text("Edit a query that names a group", exact=True).click()
    expect(page.locator(".shares h3").first).to_contain_text("colour (not edited)")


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
        nearest = [neighbour.word for neighbour in wj.words.neighbours(stage, "nurse")["nurse"]]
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
        words.get_by_role("checkbox", name=label).press("Space")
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


@pytest.mark.parametrize("width", [1280, 390])
def test_a_click_on_a_label_chooses_its_word(view, width):
    page = view("Words", width=width)
    choose(page, "example", index=7)
    press(page, "Next")
    for word in drawn(page, "label", "values.includes('[other]')"):
        if word.isalpha():
            x, y = page.evaluate(LABEL_PLACE, word)
            page.mouse.click(x + 3 * len(word), y)  # its last letter
            expect(page.locator(".word select")).to_have_value(word, timeout=20_000)
            page.wait_for_timeout(350)  # or the next click would count as a double one


def test_edited_lists_keep_a_word_chosen_and_are_explained_in_the_pages_terms(words):
    enter(words, "evaluation", "Doctor, maid")
    expect(words.locator(".word select")).to_have_value("doctor")
    expect(words.locator(".neighbours .after")).to_have_count(10)
    choose(words, "method", "oscar")
    enter(words, "other", "nurse")
    expect(words.locator(".other .problem")).to_contain_text("Give two words or more")
    choose(words, "method", "hard")
    enter(words, "equalize", "boy:")
    expect(words.locator(".equalize .problem")).to_contain_text("A pair is two words")
    enter(words, "equalize", "boy:grl")
    expect(words.locator(".equalize .problem")).to_contain_text("Correct or remove them.")


def test_with_no_seeds_nothing_is_saved_as_debiased(words):
    enter(words, "first", "")
    enter(words, "second", "")
    expect(words.locator(".caption")).to_contain_text("No method is running")
    press(words, "CSV of these words")
    expect(words.locator(".export .problem")).to_contain_text("Nothing was saved, since no method has run")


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
    model = wj.theory.five_d(np.arange(-20, 21) / 20, np.radians(85), "first")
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


def test_geometry_is_exact_between_the_sliders_steps_and_keeps_its_arc_in_view(view):
    page = view("Geometry", "geometry.omega=0.33")
    change = 0.33 / np.sqrt(1 + 0.33**2) - 0.33 / np.sqrt(1 + 2 * 0.33**2)
    expect(page.locator(".projection .change .number")).to_have_text(f"{change:+.4f}")
    expect(page.get_by_role("slider", name="ω")).to_be_visible()
    page = view("Geometry", "geometry.angle=44")
    page.get_by_role("slider", name="Angle between C and D").press("ArrowRight")
    page.wait_for_url("**/*geometry.angle=45&*")
    page = view("Geometry", "geometry.angle=0")
    drawn(page, "x", "values.length > 0", "plane")
    left, right, bottom, top = page.evaluate(
        "JSON.parse([...Bokeh.documents[0].all_models].find(model => model.css_classes?.[0] == 'plane').tags[0]).ends"
    )
    x, y = (drawn(page, axis, "values.length > 0", "arc") for axis in "xy")
    assert max(x) == pytest.approx(2) and left < min(x) and max(x) < right and bottom < min(y) and max(y) < top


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
