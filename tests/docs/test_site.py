"""The built site, opened from its folder with no server and no network."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import wring_jax as wj
from tests.explorer.driving import CHROMIUM, PATIENCE, laptop

ROOT = Path(__file__).parents[2]
CUT_OFF = """(article, tables) => {
    article.innerHTML = tables.join("")
    return [...article.children].filter(table => table.scrollWidth > table.clientWidth).map(table => table.innerText)
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "docs", folder / "docs")
    shutil.copy(ROOT / "mkdocs.yml", folder)
    (folder / "wring_jax").symlink_to(ROOT / "wring_jax")
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    built = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    return folder / "site"


@pytest.fixture(scope="module")
def page(site):
    if not CHROMIUM:
        pytest.skip("no chromium is on the PATH")
    with laptop() as page:
        elsewhere = []
        page.route(re.compile("^http"), lambda route: (elsewhere.append(route.request.url), route.abort()))
        yield page
        assert not elsewhere


@pytest.mark.slow
def test_the_site_describes_every_public_name(site):
    reference = (site / "api.html").read_text("utf-8")
    modules = (wj, wj.methods, wj.metrics, wj.report, wj.theory, wj.words)
    names = [f"{module.__name__}.{name}" for module in modules for name in module.__all__]
    assert [name for name in names if f'id="{name}"' not in reference] == []
    assert "<blockquote>" not in reference


def test_the_navigation_has_every_page():
    listed = re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text("utf-8"))
    assert sorted(listed) == sorted(path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/**/*.md"))


def first_result(page, start, term):
    page.goto(start.as_uri())
    page.get_by_role("button", name="Search").first.click()
    page.get_by_role("combobox").fill(term)
    first = page.locator("ol a[href*='.html']:has(mark)").first
    expect(first).to_be_visible(timeout=PATIENCE)
    return first


@pytest.mark.slow
@pytest.mark.parametrize("term", ["own model", "--top-k", "recommended"])
def test_search_finds_the_guide_before_the_api(site, page, term):
    assert "your-model.html" in first_result(page, site / "index.html", term).get_attribute("href")


@pytest.mark.slow
@pytest.mark.parametrize(("start", "term"), [("index", "--model"), ("formats/store", "wring:text")])
def test_search_answers_from_the_folder(site, page, start, term):
    first = first_result(page, site / f"{start}.html", term)
    with page.expect_navigation():
        first.click()
    expect(page.locator("article")).to_contain_text(term)


@pytest.mark.slow
def test_no_table_is_cut_off_on_a_laptop(site, page):
    pages = "".join(path.read_text("utf-8") for path in site.rglob("*.html"))
    tables = re.findall(r"<table>.*?</table>", pages, re.DOTALL)
    page.goto((site / "index.html").as_uri())  # one page holds them all, which is quicker than opening each
    too_wide = f"<table><tr>{'<td>cell</td>' * 60}</tr></table>"
    cut = page.locator("article").evaluate(CUT_OFF, [*tables, too_wide])
    assert len(tables) > 20 and [text.split()[0] for text in cut] == ["cell"]
