import base64
import html
import io
import re
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image

import wring_jax as wj
from tests.report.conftest import CONCEPT, MARKUP, MATHS
from wring_jax.report import page as page_module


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


def test_the_page_is_self_contained_and_opens_with_the_finding(page):
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert re.search("<h2>(.*?)</h2>", page)[1].startswith(f"Retrieval is biased by {CONCEPT}")


def test_the_users_text_stays_text(page, result, capsys):
    assert "<script" not in page and html.escape(MARKUP) in page
    wj.report.print_summary(result)
    out = capsys.readouterr().out
    assert CONCEPT in out and f"_{MATHS}" in out


def test_the_tables_give_the_summary_and_the_most_biased_query_first(page, result):
    for row in result.summary.itertuples():
        assert f"<td>{row.method}</td><td>{100 * row.dp:.1f}</td>" in page
    assert re.search(r'class="queries".*?<td>(.*?)</td>', page, re.DOTALL)[1] == html.escape(MARKUP)


def test_each_picture_is_the_image_that_was_retrieved(page, result):
    pictures = re.findall(r'src="data:image/jpeg;base64,([^"]*)" alt="row(\d+)', page)
    expected = result.examples.query("query_index == 3")["row"].tolist()
    assert [int(row) for _, row in pictures[: len(expected)]] == expected
    for jpeg, row in pictures:
        assert Image.open(io.BytesIO(base64.b64decode(jpeg))).getpixel((4, 4))[0] == pytest.approx(int(row), abs=4)


def test_missing_images_warn_and_the_rest_is_written(plain, gallery, tmp_path):
    with pytest.warns(wj.WringWarning, match="images are not in .*elsewhere"):
        wj.report.save_audit(plain, tmp_path, gallery=gallery, images=tmp_path / "elsewhere")
    assert "The top images" not in (tmp_path / "report.html").read_text("utf-8")


def test_another_gallery_is_refused(plain, gallery, tmp_path):
    with pytest.raises(wj.InputError, match="not the gallery of this audit"):
        wj.report.save_audit(plain, tmp_path, gallery=replace(gallery, ids=gallery.ids[::-1]))


def test_a_failure_writes_nothing_and_existing_output_is_kept(plain, folder, tmp_path, monkeypatch):
    def full_disk(debiasings, scratch):
        (scratch / "tradeoff.png").write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(page_module, "draw_here", full_disk)
    with pytest.raises(OSError, match="No space"):
        wj.report.save_audit(plain, tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(wj.InputError, match="exists already"):
        wj.report.save_audit(plain, folder)


def test_importing_the_package_loads_no_plotting():
    code = "import sys, wring_jax.report; sys.exit(bool({'matplotlib', 'pandas', 'jinja2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
