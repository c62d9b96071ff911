import base64
import html
import io
import re
import subprocess
import sys
from dataclasses import replace
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image

import wring_jax as wj
from tests.explorer.driving import CHROMIUM, laptop
from tests.report.conftest import CONCEPT, MARKUP, MATHS
from tests.report.planted import gaps
from wring_jax.cli.main import app, main
from wring_jax.report import figures
from wring_jax.report import page as page_module
from wring_jax.report.wording import AUDIT_FLAGS

OFF_SCREEN = "all => all.filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.outerHTML)"

BROKEN_WORDS = """cells => cells.flatMap(cell => [...cell.childNodes].filter(node => node.data).flatMap(node =>
    [...node.data.matchAll(/[a-z]{2,12}/gi)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index), range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1;
    }).map(String)))"""


@pytest.fixture(scope="module")
def folder(result, gallery, tmp_path_factory):
    wj.report.save_audit(result, folder := tmp_path_factory.mktemp("audit"), gallery=gallery)
    return folder


@pytest.fixture(scope="module")
def page(folder):
    return (folder / "report.html").read_text("utf-8")


@pytest.fixture
def plain(result):
    return replace(result, frontier=pd.DataFrame(), scan=pd.DataFrame())


def test_every_figure_is_saved_both_ways(folder):
    for name in ("tradeoff", "frontier", "scan"):
        assert Image.open(folder / f"{name}.png").width > 800
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_an_audit_that_only_measures_compares_nothing(tmp_path):
    wj.report.save_audit(wj.run_audit(*wj.load_demo(), watch="shape", bootstraps=4), tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "The gaps" in page and "tradeoff" not in page and not list(tmp_path.glob("tradeoff.*"))


def test_the_page_is_self_contained_and_opens_with_the_finding(page):
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"#][^"]*)', page)} == {"data:"}
    assert re.search("<h2>(.*?)</h2>", page)[1].startswith(f"Retrieval is biased by {CONCEPT}")
    sections = re.findall(r'<section id="(\w+)"', page)
    assert re.findall(r'<li><a href="#(\w+)"', page) == sections and {"groups", "scan", "pictures"} < set(sections)
    assert wj.methods.registry.summary("projection") in html.unescape(page)


def test_the_users_text_stays_text(page, result, capsys):
    assert "<script" not in page and html.escape(MARKUP) in page
    wj.report.print_summary(result)
    out = capsys.readouterr().out
    assert CONCEPT in out and f"_{MATHS}" in out


def test_the_tables_give_the_summary_and_the_most_biased_query_first(page, result):
    for row in result.summary.itertuples():
        assert f"<td>{row.method}</td><td>{100 * row.dp:.1f}<" in page.replace("<wbr>", "")
    assert re.search(r'class="queries".*?<b>(.*?)</b>', page, re.DOTALL)[1] == html.escape(MARKUP)


def test_a_share_is_set_against_the_gallery_and_a_scan_opens_with_its_largest_change(page, result):
    assert re.search(r"% of the results, against [\d.]+% of the gallery</span>", page)
    changes = result.scan.query("method == 'wring' and top_k == 50")["change"]
    assert (
        f"wring on {CONCEPT}:\nin the top 50, the largest change is {100 * max(changes, key=abs):+.1f} points" in page
    )


def test_each_finding_links_to_its_own_table(gallery, tmp_path):
    queries = np.eye(12)[2] + np.eye(12)[:2].sum(axis=0) + 0.5 * np.eye(12)[4:8]
    result = wj.run_audit(gallery, queries, debias=["size", CONCEPT], methods="wring", top_k=50, bootstraps=20)
    wj.report.save_audit(result, tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    links = re.findall(r'<a href="#([^"]*)"><b>wring', page)
    assert [re.search(f'id="{link}"><h3>Debiasing (.*?)</h3>', page)[1] for link in links] == ["size", CONCEPT]


def test_captions_and_definitions_follow_the_settings(planted, page, tmp_path):
    dp = gaps(baseline=np.array([0.1]), wring=np.array([0.03]), projection=np.array([0.04]))
    wj.report.save_audit(planted(dp, split="none", target={"gender": [0.6, 0.4]}).result, tmp_path)
    single = (tmp_path / "report.html").read_text("utf-8")
    assert "95%" in page and "95%" not in re.sub("<style>.*</style>|<img.*?>|<i .*?>", "", single, flags=re.DOTALL)
    assert "For gender, the target shares stand in" in single and "target shares" not in page


def test_each_picture_is_the_image_that_was_retrieved(page, result):
    pictures = re.findall(r'src="data:image/jpeg;base64,([^"]*)" alt="row(\d+)', page)
    expected = result.examples.query("query_index == 3 and top_k == 50 and method != 'oracle'")["row"].tolist()
    assert [int(row) for _, row in pictures[: len(expected)]] == expected
    assert len(pictures) == 3 * len(expected) and page.index("probes for stereotypes") < page.index("image/jpeg")
    for jpeg, row in pictures:
        assert Image.open(io.BytesIO(base64.b64decode(jpeg))).getpixel((4, 4))[0] == pytest.approx(int(row), abs=4)


def test_a_result_of_the_first_format_is_reported_without_a_verdict(tmp_path):
    wj.report.save_audit(wj.load_result(Path(__file__).parents[1] / "audit/kept/result-v1"), tmp_path)
    assert "This result has no test" in (tmp_path / "report.html").read_text("utf-8")


def test_missing_images_warn_and_the_rest_is_written(plain, gallery, tmp_path):
    with pytest.warns(wj.WringWarning, match="images are not in .*elsewhere"):
        wj.report.save_audit(plain, tmp_path, gallery=gallery, images=tmp_path / "elsewhere")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "The top images" not in page and "images are not in" in page


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_a_folder_that_has_the_images_is_not_said_to_lack_them(gallery, tmp_path):
    numbered = wj.load_store(gallery.embeddings, gallery.labels)
    result = wj.run_audit(numbered, np.eye(12)[:4], debias="size", methods=[], bootstraps=2)
    wj.report.save_audit(result, tmp_path, gallery=numbered, images=gallery.source)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "could not be matched" in page and "column of file names" in page and "are not in" not in page


def test_the_notes_name_the_flags_of_the_command(plain, tmp_path):
    flags = {parameter.name for parameter in typer.main.get_command(app).commands["audit"].params}
    arguments = {*signature(wj.run_audit).parameters, *signature(wj.report.save_audit).parameters}
    assert flags & arguments - {"gallery"} == AUDIT_FLAGS
    wj.report.save_audit(replace(plain, run=plain.run | {"notes": ["Pool `mine` with `min_group`."]}), tmp_path)
    assert "<li>Pool `mine` with --min-group.</li>" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("encoding", ["latin-1", "ascii", "cp437"])
def test_the_summary_and_the_commands_print_in_any_encoding(plain, encoding, monkeypatch):
    inputs = plain.run["inputs"] | {"queries": plain.run["inputs"]["queries"] | {"texts": ["医者"] * 4}}
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    wj.report.print_summary(replace(plain, run=plain.run | {"inputs": inputs}))
    assert rb'"\u533b\u8005"' in terminal.buffer.getvalue() and terminal.errors == "strict"
    monkeypatch.setattr(wj.theory, "verify", lambda seed: [wj.theory.Finding("d₁ − d₂", True, True, "")])
    with pytest.raises(SystemExit, match="0"):
        main(["verify"])
    assert b"d1 - d2" in terminal.buffer.getvalue()


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_the_runs_warnings_are_in_the_notes(gallery, tmp_path):
    labels = gallery.labels.assign(coin=["edge"] * 3 + gallery.labels["coin"].tolist()[3:])
    result = wj.run_audit(replace(gallery, labels=labels), np.eye(12)[:4], debias=CONCEPT, methods=[], bootstraps=2)
    wj.report.save_audit(result, tmp_path)
    assert (
        "edge (3)" in re.search(r'<ul class="notes">.*?</ul>', (tmp_path / "report.html").read_text("utf-8"), re.S)[0]
    )


def test_scans_that_the_figure_has_no_room_for_are_on_the_page(result, tmp_path, monkeypatch):
    for module in (figures, page_module):
        monkeypatch.setattr(module, "MOST_SCANS", 1)
    wj.report.save_audit(replace(result, frontier=pd.DataFrame()), tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count('<table class="scan">') == 2 and "draw only the first 1 of these" in page


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="no chromium is on the PATH")
def test_the_page_is_legible_on_a_phone_and_a_laptop(folder):
    with laptop() as browser:
        browser.goto((folder / "report.html").as_uri())
        browser.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        for width in (1280, 390):
            browser.set_viewport_size({"width": width, "height": 800})
            assert browser.locator("body *").evaluate_all(OFF_SCREEN) == []
            assert browser.locator("td, th").evaluate_all(BROKEN_WORDS) == []
            assert min(browser.locator(".strip img").evaluate_all("all => all.map(each => each.width)")) >= 75
            plots = browser.locator(".panels img").evaluate_all("all => all.map(each => [each.src, each.width])")
            assert len(plots) == 3
            for source, shown in plots:
                svg = base64.b64decode(source.partition(",")[2]).decode()
                scale = shown / float(re.search(r'viewBox="0 0 (\S+)', svg)[1])
                assert scale * min(map(float, re.findall(r"<text[^>]*?([\d.]+)px", svg))) >= 10


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="no chromium is on the PATH")
def test_long_names_and_more_metrics_still_fit_a_small_phone(gallery, tmp_path):
    metrics = {name: lambda groups, expected: (groups == 0).sum() for name in ("first_is_zero", "representativeness")}
    queries = np.eye(12)[2] + np.eye(12)[1] + 0.5 * np.eye(12)[4:8]
    result = wj.run_audit(gallery, queries, debias="size", methods="leace:shrinkage=0.5", bootstraps=4, metrics=metrics)
    wj.report.save_audit(result, tmp_path)
    with laptop() as browser:
        browser.goto((tmp_path / "report.html").as_uri())
        for width in (768, 660, 320):
            browser.set_viewport_size({"width": width, "height": 800})
            assert browser.locator("body *").evaluate_all(OFF_SCREEN) == []


def test_another_gallery_is_refused(plain, gallery, tmp_path):
    with pytest.raises(wj.InputError, match="not the gallery of this audit"):
        wj.report.save_audit(plain, tmp_path, gallery=replace(gallery, ids=gallery.ids[::-1]))


def test_a_failure_writes_nothing_and_existing_output_is_kept(plain, folder, tmp_path, monkeypatch):
    def full_disk(result, scratch):
        (scratch / "tradeoff.png").write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(page_module, "write_figures", full_disk)
    with pytest.raises(OSError, match="No space"):
        wj.report.save_audit(plain, tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(wj.InputError, match="exists already"):
        wj.report.save_audit(plain, folder)


def test_importing_the_package_loads_no_plotting():
    code = "import sys, wring_jax.report; sys.exit(bool({'matplotlib', 'pandas', 'jinja2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
