import jax
import numpy as np
import pytest

from wring_jax import InputError, words

GENDER = words.Concept("he, man, boy, king", "she, woman, girl, queen")
JOBS = "engineer, nurse, banker"


def everything(frame):
    return np.concatenate(list(frame.points.values()))


def run(demo, method, concept=GENDER, **options):
    extra = {"hard": {"equalize": [("father", "mother")]}, "oscar": {"other": "doctor, maid, lawyer"}}
    return words.steps(demo, method, concept, evaluation=JOBS, **extra.get(method, {}), **options)


@pytest.mark.parametrize("method", ["projection", "hard", "wring", "wring-nearest"])
def test_evaluation_words_collapse_onto_the_axis_under_a_fixed_view(demo, method):
    frames = run(demo, method).frames
    assert [frame.camera_only for frame in frames] == [True, True, *[False] * (1 + (method == "hard")), True]
    assert np.abs(frames[1].points["evaluation"][:, 0]).max() > 0.05
    np.testing.assert_allclose(frames[2].points["evaluation"][:, 0], 0, atol=1e-6)
    if method == "projection":
        np.testing.assert_allclose(everything(frames[2])[:, 1], everything(frames[1])[:, 1], atol=1e-6)
        np.testing.assert_allclose(frames[1].arrows["concept"], [1, 0], atol=1e-6)
    if method == "hard":
        father, mother = frames[3].points["equalize"]
        np.testing.assert_allclose(father * [-1, 1], mother, atol=1e-6)
        np.testing.assert_array_equal(frames[2].points["equalize"], frames[1].points["equalize"])


@pytest.mark.parametrize("method", ["oscar", "wring"])
def test_a_rotation_keeps_each_points_distance_from_the_origin(demo, method):
    _, before, after, _ = map(everything, run(demo, method).frames)
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(np.linalg.norm(after, axis=1), np.linalg.norm(before, axis=1), atol=1e-6)


def test_inlp_takes_four_frames_a_round(demo):
    result = run(demo, "inlp")
    assert len(result.frames) == 4 * len(result.edit.directions) + 1
    for moved in result.frames[3::4]:
        assert not moved.camera_only
        np.testing.assert_allclose(everything(moved)[:, 0], 0, atol=1e-6)


def test_the_last_frame_is_the_pca_of_the_debiased_vectors(demo):
    result = run(demo, "oscar")
    rows = np.array([result.vectors[word] for group in result.words.values() for word in group], float)
    axes = np.linalg.svd(rows - rows.mean(axis=0))[2][:2]
    np.testing.assert_allclose(np.abs(everything(result.frames[-1])), np.abs(rows @ axes.T), atol=1e-6)


@pytest.mark.parametrize("example", words.EXAMPLES, ids=lambda example: example.title)
@pytest.mark.filterwarnings("error")
def test_the_demo_vectors_hold_every_word_of_the_examples(demo, example):
    assert example.steps(demo).words["evaluation"] == example.evaluation


def test_the_demo_vectors_hold_every_word_of_the_tests(demo):
    tests = [*words.WEAT_TESTS.values(), *(example.test for example in words.EXAMPLES)]
    assert all(word in demo for test in tests for one in test for word in one)


@pytest.fixture(params=["demo", "glove"])
def real(request, demo):
    if request.param == "demo":
        return demo
    return words.load(request.getfixturevalue("shared") / "data/words/glove.6B.100d.50k.txt.gz")


def test_the_examples_find_and_test_their_own_concepts(real):
    kin = [("father", "mother"), ("brother", "sister"), ("son", "daughter"), ("uncle", "aunt"), ("king", "queen")]
    for example in (words.EXAMPLES[3], words.EXAMPLES[7]):
        axis = words.subspace(real, example.concept).basis[0]
        men, women = (np.array([real[word] for word in group]) @ axis for group in example.concept.groups)
        assert men.min() > women.max()
        assert all((real[man] - real[woman]) @ axis > 0 for man, woman in kin)
        before, after = (words.weat(each, *example.test).effect_size for each in (real, example.steps(real).vectors))
        assert after < 0.9 * before
    for example in words.EXAMPLES[4:7]:
        before, after = (words.weat(each, *example.test).effect_size for each in (real, example.steps(real).vectors))
        assert abs(after) < 0.6 * before


@pytest.mark.parametrize("number", [3, 4, 8])
def test_no_axis_is_mirrored_between_the_first_and_last_frames(real, number):
    frames = words.EXAMPLES[number - 1].steps(real).frames
    first, last = everything(frames[0]), everything(frames[-1])
    assert all(np.corrcoef(first[:, axis], last[:, axis])[0, 1] > 0 for axis in (0, 1))


def test_inlp_says_when_it_stops_at_its_limit(demo):
    assert "limit of rounds (1)" in run(demo, "inlp", rounds=1).frames[-1].caption
    needed = len(run(demo, "inlp").edit.directions)
    assert "limit" not in run(demo, "inlp", rounds=needed).frames[-1].caption


def test_other_seeds_need_no_compilation(demo, caplog):
    def everything_shown(concept, queries):
        for method in words.METHODS:
            after = run(demo, method, concept).vectors
            words.weat(after, concept.first, concept.second, JOBS, "home, family")
            words.neighbours(after, queries)

    everything_shown(GENDER, "nurse")
    with jax.log_compiles():
        everything_shown(words.Concept("he, him, son, uncle, brother", "she, her, daughter, aunt, sister"), JOBS)
        assert "Compiling" not in caplog.text
        words.neighbours(demo, "nurse", k=17)
        assert "Compiling" in caplog.text


def test_one_run_starts_from_anothers_result(demo):
    first = run(demo, "projection").vectors
    assert len(run(first, "wring", words.Concept("american", "chinese")).frames) == 4
    with pytest.raises(InputError, match="same mean"):
        run(first, "projection", normalize=False)
