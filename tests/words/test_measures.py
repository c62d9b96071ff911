from itertools import combinations

import jax
import numpy as np
import pytest
from scipy import stats

from wring_jax import InputError, WringWarning, words
from wring_jax.words.statistics import coherence, weat_statistics


@pytest.mark.parametrize(("of_x", "of_y"), [(1, 6), (5, 3), (4, 4)])
@pytest.mark.parametrize("two_sided", [False, True])
def test_weat_and_ect_match_their_definitions(unit_rows, of_x, of_y, two_sided):
    rows = np.float32(np.random.default_rng(of_x).normal(size=(of_x + of_y + 5, 6)))
    rows[of_x] = 2 * rows[0]  # a tie between the sets
    vectors = words.WordVectors(map(str, range(len(rows))), rows)
    cuts = np.cumsum([of_x, of_y, 2])
    x, y, a, b = np.split(np.array(vectors.words), cuts)
    ux, uy, ua, ub = np.split(unit_rows(rows), cuts)
    sx, sy = ((one @ ua.T).mean(axis=1) - (one @ ub.T).mean(axis=1) for one in (ux, uy))

    def statistic(chosen):
        chosen = list(chosen)
        difference = scores[chosen].mean() - np.delete(scores, chosen).mean()
        return round(abs(difference) if two_sided else difference, 12)

    scores = np.concatenate([sx, sy])
    p = np.mean([statistic(chosen) >= statistic(range(of_x)) for chosen in combinations(range(len(scores)), of_x)])
    exact = words.weat(vectors, x, y, a, b, two_sided=two_sided)
    assert exact.effect_size == pytest.approx((sx.mean() - sy.mean()) / scores.std(ddof=1))
    assert (exact.p_value, exact.exact) == (pytest.approx(p), True)
    sampled = words.weat(vectors, x, y, a, b, two_sided=two_sided, permutations=20_000)
    assert (sampled.p_value, sampled.exact) == (pytest.approx(p, abs=0.015), False)

    cosines = [np.concatenate([ua, ub]) @ one.mean(axis=0) for one in np.split(rows, cuts)[:2]]
    assert words.ect(vectors, x, y, [*a, *b]) == pytest.approx(stats.spearmanr(*cosines).statistic)


def test_the_statistics_map_over_embeddings(demo):
    test = words.WEAT_TESTS["occupations"]
    versions = demo, demo.with_matrix(demo.matrix + 0.05)
    rows = np.stack([version.matrix[demo.rows([word for one in test for word in one])] for version in versions])
    sets = np.repeat(np.eye(4), [len(one) for one in test], axis=0)
    found = jax.jit(jax.vmap(weat_statistics, (0, None)))(rows, sets).effect_size
    np.testing.assert_allclose(found, [words.weat(version, *test).effect_size for version in versions], atol=1e-5)
    found = jax.jit(jax.vmap(coherence, (0, None)))(rows, sets[:, :3])
    np.testing.assert_allclose(found, [words.ect(version, *test[:3]) for version in versions], atol=1e-5)


def test_long_lists_are_sampled_and_p_is_never_zero(demo):
    found = words.weat(demo, *words.WEAT_TESTS["caliskan-1"])
    assert (found.exact, found.splits) == (False, 10_000)
    assert 1 / 10_001 <= found.p_value < 0.01


def test_undefined_measures_are_errors(demo):
    with pytest.raises(InputError, match="0/0"):
        words.weat(demo, "nurse", "engineer", "he", "he")
    with pytest.raises(InputError, match="no ranking"):
        words.ect(demo, "he", "she", "nurse")
    with pytest.raises(InputError, match="'void' is zero"):
        words.neighbours({"void": [0, 0], "he": [1, 0]}, "void")
    with pytest.raises(InputError, match="the limit is"):
        words.weat(demo, "nurse", "engineer", "he", "she", permutations=10**9)


def test_neighbours_and_analogies_match_a_full_sort(demo, unit_rows):
    rows = unit_rows(demo.matrix)

    def best(query, given):
        return [demo.words[row] for row in np.argsort(-rows @ query) if demo.words[row] not in given][:10]

    for word, near in words.neighbours(demo, demo.words[:20]).items():
        assert [one.word for one in near] == best(demo[word], [word])
    man, woman, king = rows[demo.rows("man, woman, king")]
    found = words.analogy(demo, "man", "woman", "king")
    assert [one.word for one in found] == best(woman - man + king, ["man", "woman", "king"])


def test_the_residual_tests_tell_hidden_bias_from_none(demo):
    shuffled = demo.with_matrix(np.random.default_rng(0).permutation(demo.matrix))
    with pytest.warns(WringWarning, match="of their usual sizes"):
        biased, clean = words.residual_bias(demo), words.residual_bias(demo, shuffled)
    assert min(biased[:3]) > 0.7
    assert np.abs(np.subtract(clean[:3], [0.5, 0, 0.5])).max() < 0.07


def test_the_audit_reports_the_target_other_concepts_and_losses(demo):
    concept = words.Concept(words.word_list("male_seeds"), words.word_list("female_seeds"))
    versions = {"same": (demo.words[::-1], demo.matrix[::-1]), "projection": words.debias(demo, "projection", concept)}
    table = words.audit(demo, versions, target="occupations", watch="caliskan-10")
    assert (table.query("method == 'same'")["change"] == 0).all()
    rows = table.query("method == 'projection'").set_index(["section", "measure"])
    target = rows.loc["target"].loc["mean_difference"]
    assert abs(target["after"]) < target["before"] / 3
    age = words.weat(versions["projection"], *words.WEAT_TESTS["caliskan-10"])
    assert rows.loc["watch"].loc["effect_size", "after"] == age.effect_size
    lost = rows.loc["information"]
    assert (lost["change"] < 0).all()
    assert lost.loc["neighbour_overlap", "before"] == 1


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize("method", ["projection", "hard"])
@pytest.mark.parametrize("seeds", [("old", "young"), ("king, queen", "man, woman"), ("french, german, irish", "")])
def test_other_seeds_are_not_scored_as_gender(demo, method, seeds):
    concept = words.Concept(*seeds, subspace="two-means" if seeds[1] else None)
    versions = {method: words.debias(demo, method, concept)}
    with pytest.raises(InputError, match="Name the `target`"):
        words.audit(demo, versions)
    table = words.audit(demo, versions, target="caliskan-10")
    assert "work-home" in set(table.query("section == 'watch'")["test"])
    assert words.residual_bias(demo, versions[method]) == words.residual_bias(demo, versions[method], concept)


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize("seeds", [("she, her", "he, him"), ("he, she, man, woman", "")])
def test_gender_needs_no_target_even_on_vectors_that_lack_another_concept(demo, seeds):
    start = words.debias(demo, "projection", words.Concept("old", "young"))
    table = words.audit(start, {"projection": words.debias(start, "projection", words.Concept(*seeds))})
    assert set(table.query("test == 'work-home'")["section"]) == {"target"}
