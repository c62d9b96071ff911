"""What needs no browser."""

import asyncio
import socket
import threading
import webbrowser
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from itertools import combinations
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from PIL import Image

import wring_jax as wj
from wring_jax.errors import collect_warnings, warn
from wring_jax.explorer import collection, server
from wring_jax.explorer.access import kept_token
from wring_jax.explorer.controls import fragments
from wring_jax.explorer.downloads import vectors_csv
from wring_jax.explorer.images import ImagesState
from wring_jax.explorer.jobs import Job, shared_cache
from wring_jax.explorer.scatter import LETTER, LINE, place_labels
from wring_jax.explorer.search import Comparison, Search, Shares
from wring_jax.explorer.sources import open_sources
from wring_jax.explorer.word_runs import WordRunner
from wring_jax.explorer.words_state import WordsState


@pytest.mark.parametrize(("spread", "count"), [((90, 90), 30), ((0, 60), 25), ((0, 0), 200)])
def test_labels_never_overlap(spread, count):
    rng = np.random.default_rng(0)
    points = (280, 220) + spread * rng.uniform(-2, 2, (count, 2))
    texts = ["w" * length for length in rng.integers(2, 13, count)]
    places = place_labels(points, texts, (560, 440), np.zeros((0, 2)))
    boxes = [(p, np.array([LETTER * len(t), LINE]) / 2) for p, t in zip(places, texts, strict=True) if p[0] == p[0]]
    assert len(boxes) == count if count < 200 else 20 < len(boxes) < count
    assert all((abs(a - b) >= half_a + half_b).any() for (a, half_a), (b, half_b) in combinations(boxes, 2))
    assert all((abs(points - centre) >= half).any(axis=1).all() for centre, half in boxes)


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_a_search_counts_shares_among_labelled_rows():
    rng = np.random.default_rng(0)
    side = np.tile([1, -1], 100)
    rows = np.column_stack([side, np.full(200, 3), rng.normal(size=(200, 2))])
    labels = {"side": np.where(side > 0, "right", "left"), "partial": ["a"] * 50 + ["b"] * 100 + [None] * 50}
    store = wj.load_store(rows, labels)
    query = wj.Store(["q"], np.array([[2.0, 0, 1, 0]]), pd.DataFrame(), kind="text")
    search = Search(store, 40)
    comparison = search.compare(wj.fit(store, debias="side"), "side", query)
    assert "no label in 50 of 200" in search.notes["partial"][0]
    assert comparison.shares["partial"].counts.sum().to_dict() == {
        "gallery": 150,
        "before": sum(comparison.before < 150),
        "after": sum(comparison.after < 150),
    }
    assert comparison.shares["side"].table["before"].to_dict() == {"left": 0, "right": 1}
    assert comparison.shares["side"].gap("before") == 0.5 and comparison.shares["side"].gap("after") < 0.15
    np.testing.assert_allclose(comparison.shares["partial"].table["gallery"], [1 / 3, 2 / 3])
    assert comparison.overlap == len(set(comparison.before) & set(comparison.after)) / 40


def test_a_large_fall_in_one_gap_does_not_hide_a_rise_in_another():
    firsts = {"debiased": (5, 10), "kind": (10, 5), "gender": (6, 8), "year": (5, 6)}  # of 10 results
    tables = {name: {"gallery": [1, 1], "before": [a, 10 - a], "after": [b, 10 - b]} for name, (a, b) in firsts.items()}
    shares = {name: Shares(pd.DataFrame(table), False) for name, table in tables.items()}
    assert Comparison("debiased", None, None, shares, True, "").side_effects == {"rises": "gender", "falls": "kind"}


def test_a_reranker_reorders_the_results_by_its_strength():
    gallery, queries = wj.load_demo()
    shown = collection.Collection(Search(gallery), queries)
    assert {"quantile", "rerank", "spd"} < set(shown.methods) and not {"splince", "roboshot"} & set(shown.methods)
    debiaser, query = shown.debiaser("shape", "rerank"), shown.query(shown.listed[0])
    none, whole = (shown.search.compare(debiaser, "shape", query, strength) for strength in (0.0, 1.0))
    assert none.overlap == 1 and whole.shares["shape"].gap("after") < whole.shares["shape"].gap("before") / 2


def test_a_new_query_is_embedded_once(monkeypatch):
    gallery, queries = wj.load_demo()
    asked = []
    monkeypatch.setattr(collection, "checkpoint_at_hand", lambda name: True)
    monkeypatch.setattr(collection, "as_queries", lambda texts, *_, **__: asked.append(texts) or queries)
    shown = collection.Collection(Search(gallery))
    for _ in range(2):
        np.testing.assert_array_equal(shown.query("a new one").embeddings, queries.embeddings[:1])
    assert asked == [["a new one"]]


def test_exported_words_stay_text_in_a_spreadsheet():
    text = vectors_csv(wj.words.WordVectors(["=1+1", "a,b"], np.eye(2)), ["=1+1", "a,b"])
    assert text.splitlines() == ["word,x1,x2", "'=1+1,1.0,0.0", '"a,b",0.0,1.0']


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize(("min_group", "groups"), [(None, ["a", "b", "other (rare)"]), (150, ["a", "other (rare)"])])
def test_the_fit_and_the_shares_pool_rare_groups_as_an_audit_does(min_group, groups):
    gallery, queries = wj.load_demo()
    labels = {"Season, sold": ["a"] * 440 + ["b"] * 120 + [f"rare {row % 20}" for row in range(40)]}
    labels["shape"] = gallery.labels["shape"]
    store = wj.load_store(gallery.embeddings, labels | {"product": [f"p{row % 60}" for row in range(600)]})
    shown = collection.Collection(Search(store, min_group=min_group), queries)
    debiaser = shown.debiaser("Season, sold", "wring")
    comparison = shown.search.compare(debiaser, "Season, sold", shown.query(shown.listed[0]))
    assert debiaser.record["concepts"] == {"Season, sold": groups}
    assert comparison.shares["Season, sold"].counts.index.tolist() == groups
    watching = shown.search.compare(shown.debiaser("shape", "wring"), "shape", shown.query(shown.listed[0]))
    assert watching.shares["Season, sold"].counts.index.tolist() == groups
    assert "60 different values" in shown.search.left_out["product"]


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize("min_group", [None, 30])
def test_a_query_that_names_a_pooled_group_is_spared_as_by_a_users_own_fit(min_group):
    gallery, queries = wj.load_demo()
    colours = ["Black"] * 440 + ["White"] * 120 + ["Gold"] * 2 + [f"shade {row % 19}" for row in range(38)]
    store = wj.load_store(gallery.embeddings, {"baseColour": colours})
    asked = wj.Store(["a gold watch", "a watch"], queries.embeddings[:2], pd.DataFrame(), kind="text")
    shown = collection.Collection(Search(store, min_group=min_group), asked)
    debiaser = shown.debiaser("baseColour", "wring")
    gold, plain = (shown.search.compare(debiaser, "baseColour", shown.query(text)) for text in shown.listed)
    assert "Gold" not in gold.shares["baseColour"].counts.index and "names the group Gold" in gold.note
    assert gold.overlap == 1 and not gold.edited and plain.edited
    own = wj.fit(store, debias="baseColour", min_group=min_group)
    np.testing.assert_allclose(debiaser.apply(asked), own.apply(asked), atol=1e-6)


def test_two_spacings_of_a_list_are_one_run():
    tidy = WordsState(method="hard", first="he, him", second="she", equalize="boy:girl")
    assert tidy.replace(first=" he,him,", equalize="boy : girl").run == tidy.run != tidy.replace(first="he").run


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_inlp_says_beside_its_control_that_it_ran_out_of_rounds(monkeypatch):
    monkeypatch.setattr(wj.words, "steps", partial(wj.words.steps, rounds=1))
    runner, job = WordRunner(wj.words.demo_vectors()), Job()
    runner.results(WordsState().with_example("3", runner.vectors), job)
    assert "stopped at its limit of rounds (1)" in job.messages["method"].text


def test_a_folder_of_other_images_is_reported(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "other.png")
    with pytest.warns(wj.WringWarning, match="All 20 that were tried, .* could not be matched to a readable file"):
        collection.Collection(Search(wj.load_demo()[0]), images=str(tmp_path))


def test_a_state_comes_back_from_its_address_and_bad_parts_are_named():
    first = ImagesState(query="one", concept="shape")
    state = first.replace(query="a & b = 红", strength=0.35, edit_named=True, directions="nearest")
    assert first.from_address(state.to_address(first)) == (state, [])
    bad = {"strength": "nan", "method": "none", "colour": "red"}
    assert first.from_address(bad | {"query": "two"}) == (first.replace(query="two"), list(bad))


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_threads_share_a_result_and_hear_only_their_own_warnings():
    together, calls = threading.Barrier(3, timeout=60), []
    shared = shared_cache(lambda key: calls.append(key) or warn("shared"), 1)

    def listen(name):
        with collect_warnings() as collected:
            together.wait()
            warn(name), shared("key")
            together.wait()
        return collected

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(listen, "abc")) == [[name, "shared"] for name in "abc"]
    assert calls == ["key"]


def test_each_source_goes_to_its_view(tmp_path):
    wj.words.save({"he": [1, 0], "she": [0, 1]}, words := tmp_path / "words.txt")
    gallery = wj.load_demo()[0]
    wj.Store(gallery.ids[:200], gallery.embeddings[:200], gallery.labels[:200]).save(store := tmp_path / "s.parquet")
    opened = open_sources([str(words), str(store)])
    assert (opened.first_view, len(opened.word_runner.vectors), len(opened.collection.search.store)) == (
        "Words",
        2,
        200,
    )
    assert opened.collection.pictures([0]) == [""]
    assert open_sources([str(store)], images="demo:").collection.pictures([0])[0].startswith("data:image/jpeg")
    with pytest.raises(wj.InputError, match="two are of one kind"):
        open_sources([str(words), str(words)])


def test_a_missing_file_and_a_busy_port_are_explained(wring, tmp_path):
    ran = wring("explore", tmp_path / "absent.txt", "--no-browser")
    assert ran.status == 2 and "absent.txt does not exist" in ran.err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = wring("explore", "--port", taken.getsockname()[1], "--no-browser")
    assert ran.status == 2 and "Choose another with --port" in ran.err


def test_the_server_listens_on_this_machine_alone(monkeypatch):
    bind, bound = server.bind_sockets, []
    monkeypatch.setattr(server, "bind_sockets", lambda *where: bound.extend(bind(*where)) or bound)

    def stop(address, single_use):
        raise InterruptedError(address)

    with pytest.raises(InterruptedError) as stopped:
        server.serve(None, 0, stop)
    with bound[0] as listening:
        host, port = listening.getsockname()
    assert (len(bound), host, str(stopped.value)) == (1, "127.0.0.1", f"http://127.0.0.1:{port}/{kept_token()}/")


def test_only_the_token_opens_the_page_its_files_and_its_websocket(wring, monkeypatch):
    answers, done = {}, threading.Event()

    def visit(single_use):
        def ask(path):
            connection = HTTPConnection(urlsplit(single_use).netloc, timeout=120)
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.status, answer.getheader("Location"), answer.read().decode()

        try:
            answers["launched"], token = single_use, kept_token()
            answers["first"], answers["second"] = (ask(urlsplit(single_use).path) for _ in range(2))
            paths = ("/", "/ws", "/autoload.js", "/static/js/bokeh.min.js", f"/{token[:-1]}/", f"/?token={token}")
            answers["without"] = [ask(path) for path in paths]
            answers["with"] = [ask(f"/{token}/{path}")[0] for path in ("?view=Geometry", "static/js/bokeh.min.js")]
        finally:
            done.set()

    class UntilVisited:
        async def wait(self):
            await asyncio.to_thread(done.wait)

    monkeypatch.setattr(webbrowser, "open", visit)
    monkeypatch.setattr(server, "asyncio", SimpleNamespace(run=asyncio.run, Event=UntilVisited))
    printed, token = wring("explore").out, kept_token()
    assert f"/{token}/" in printed and token not in answers["launched"]
    assert answers["first"][:2] == (302, f"/{token}/") and answers["with"] == [200, 200]
    for status, _, text in [answers["second"], *answers["without"]]:
        assert status == 403 and "wring explore printed" in text and token not in text


def test_the_token_is_kept_and_private(monkeypatch, tmp_path):
    monkeypatch.setenv("WRING_CACHE", str(tmp_path))
    first, path = kept_token(), tmp_path / "explorer" / "token"
    assert kept_token() == first and path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    assert kept_token() != first and path.stat().st_mode & 0o777 == 0o600
    path.write_text("")
    assert len(kept_token()) == 32


@pytest.mark.parametrize(("gold", "opening"), [(60, "The share that moves most"), (99, "In the other concepts, it")])
def test_the_headline_names_a_move_that_the_gap_hides(gold, opening):
    colour = pd.DataFrame({"gallery": [1, 9], "before": [gold, 100 - gold], "after": [10, 90]}, ["Gold", "Blue"])
    kind = {"gallery": [46, 46, 8], "before": [7, 60, 33], "after": [85, 10, 5]}  # a gap of 39 points on both sides
    shares = {"colour": Shares(colour, False), "kind": Shares(pd.DataFrame(kind, ["Tops", "Shoes", "Watches"]), False)}
    comparison = Comparison("colour", np.arange(100), np.arange(100) + 50, shares, True, "")
    headline = Markup(fragments.summary(ImagesState(query="a watch", concept="colour"), comparison)).striptags()
    assert f"{opening} is that of Tops (kind), from 7.0% to 85.0%." in headline
    assert ("most is that of Blue (colour), from 1.0% to 90.0%" in headline) == (gold == 99)


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
def test_a_link_tells_other_guesses_and_other_contents_under_the_same_names(tmp_path):
    gallery, queries = wj.load_demo()
    prompts = dict(zip(("red", "blue", "green"), gallery.embeddings, strict=False))

    def settings(groups=("red", "blue"), rows=gallery.embeddings, labels=gallery.labels, asked=queries.embeddings):
        np.save(tmp_path / "g.npy", rows), np.save(tmp_path / "q.npy", asked)
        labels.to_csv(tmp_path / "l.csv", index=False)
        files = {"labels": tmp_path / "l.csv", "queries": str(tmp_path / "q.npy")}
        guess = {"hue": {name: prompts[name] for name in groups}}
        return open_sources([str(tmp_path / "g.npy")], **files, pseudo_label=guess).settings

    def note(**changes):
        return Markup(fragments.address_notes([], link, settings(**changes))).striptags()

    link = settings()
    assert note() == "" and str(tmp_path) not in str(link)
    assert "pseudo-label was hue=red,blue, and here is hue=red,green" in note(groups=("red", "green"))
    assert "gallery-checksum was" in note(labels=gallery.labels[::-1])
    assert "gallery-checksum was" in note(rows=gallery.embeddings[::-1])
    assert "queries-checksum was" in note(asked=queries.embeddings[::-1])


def test_a_chain_of_examples_refuses_seeds_that_an_earlier_one_used():
    runner, state, job = WordRunner(wj.words.demo_vectors()), WordsState(), Job()
    for number in "17":
        state = state.with_example(number, runner.vectors).chained()
    assert runner.results(state.with_example("2", runner.vectors), job).refusal
    assert "already debiased" in job.errors[0]
