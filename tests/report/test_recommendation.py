"""The advice, on audits whose truth is planted and on random ones."""

import re

import numpy as np
import pytest

import wring_jax as wj
from tests.report.planted import gaps, level
from wring_jax.report.finding import Finding
from wring_jax.report.recommendation import comparisons, recommend
from wring_jax.report.tables import concept_columns, method_columns

# Neither method raises the gap for age, and rough moves it further.
AGE = gaps("age", baseline=0.1, rough=0.06, gentle=0.09)


@pytest.mark.parametrize(
    ("methods", "chosen", "words"),
    [
        ({"rough": 0.022, "gentle": 0.05}, "rough", "Its gap is smaller than that of gentle."),
        ({"rough": 0.022, "gentle": 0.025}, "gentle", "on age is smaller with gentle than with rough: 1.0 against 4.0"),
        ({"rough": level(0.02, 0.018), "gentle": 0.03}, "gentle", "Its gap cannot be told from that of rough."),
        ({"rough": level(0.04, 0.059), "gentle": 0.05}, "gentle", "from 10.0 to 5.0 points"),  # rough's gain is noise
        ({"rough": level(0.04, 0.059), "gentle": np.nan}, "rough", "tentative"),
        ({"rough": 0.15, "gentle": 0.098}, None, "none removes much"),
    ],
)
def test_the_recommended_method_and_its_reason(planted, methods, chosen, words):
    advice = recommend(planted(gaps(baseline=0.1, **methods) | AGE))
    assert advice.method == chosen and words in advice.reason


@pytest.mark.parametrize(("race", "verb"), [(level(0.111), "rises"), (level(0.167, 0.15), "goes")])
def test_a_method_that_raises_another_gap_is_passed_over_or_flagged(planted, race, verb):
    move = f"the gap for race {verb} from 9.6 to {100 * race.mean():.1f} points"
    alone = gaps(baseline=0.1, inlp=0.02) | gaps("race", baseline=0.096, inlp=race)
    advice = recommend(planted(alone | gaps(wring=0.06) | gaps("race", wring=0.099)))
    assert advice.method == "wring" and f"inlp is passed over, since with it {move}." in advice.reason
    advice = recommend(planted(alone))
    assert advice.method == "inlp" and f"Take care: with inlp {move}" in advice.cost


@pytest.mark.parametrize("age", [0.109, 0.111])
def test_a_rise_that_the_recommended_method_shares_is_not_held_against_another(planted, age):
    dp = gaps(baseline=0.1, projection=0.04, wring=0.05)
    dp |= gaps("age", baseline=0.1, projection=level(age, -0.008), wring=level(0.112, 0.008))
    advice = recommend(planted(dp, interval="bootstrap"))
    assert advice.method == "projection" and "passed over" not in advice.reason
    assert (
        f"With wring the gap for age rises from 10.0 to 11.2 points, and with projection it is {100 * age:.1f}."
        in advice.reason
    )


def test_where_every_method_does_harm_the_greatest_net_gain_decides(planted):
    dp = gaps(baseline=0.1, inlp=0.02, wring=0.04) | gaps("race", baseline=0.1, inlp=0.17, wring=0.125)
    assert recommend(planted(dp)).method == "wring"


@pytest.mark.parametrize(("race", "words"), [(0.106, "0.6 .* rises from 10.0 to 10.6"), (0.039, "6.1 .* falls from")])
def test_the_largest_side_effect_is_stated_with_its_direction(planted, race, words):
    dp = (
        gaps(baseline=0.1, wring=0.03) | gaps("age", baseline=0.1, wring=0.102) | gaps("race", baseline=0.1, wring=race)
    )
    assert re.search(f"largest side effect of wring is on race, .* moves by {words}", str(recommend(planted(dp))))


@pytest.mark.parametrize(
    ("wring", "words"),
    [
        # The two have the same spread and the same mean in both cases. Only the pairing differs.
        (level(0.145, 0.03), "is smaller with wring than with projection"),
        (level(0.145, -0.03), "with wring cannot be told from that with projection"),
    ],
)
def test_gaps_and_side_effects_are_compared_apart_and_replicate_by_replicate(planted, wring, words):
    dp = gaps(baseline=0.1, projection=0.022, wring=0.05)
    dp |= gaps("age", baseline=level(0.1, 0), projection=level(0.15, 0.03), wring=wring)
    scope = "In the top 50 at strength 0.5, the"
    assert comparisons(planted(dp, strength=0.5)) == [
        f"{scope} gap for gender is smaller with projection than with wring: 2.2 against 5.0 points.",
        f"{scope} side effect on age {words}: 4.5 against 5.0 points.",
    ]


def random_audit(seed):
    """Gaps with ties, near ties and undefined methods, the debiased concepts, and the strength."""
    random = np.random.default_rng(seed)
    methods = ["projection", "wring", "inlp"][: random.choice([1, 2, 3, 3])]
    debiased = ("gender", "race")[: random.choice([1, 1, 2])]
    watched = ("age", "hair")[: random.integers(3)]
    replicates, dp = random.choice([1, 3, 20, 20]), {}
    for method in ["baseline", *methods]:
        undefined = method != "baseline" and random.random() < 0.1
        for concept in debiased + watched:
            changes = [-0.08, -0.0799, -0.075, -0.05, 0.015] if concept in debiased else [-0.03, 0, 0.005, 0.015, 0.05]
            mean = 0.12 if method == "baseline" else np.nan if undefined else 0.12 + random.choice(changes)
            dp[method, concept] = mean + random.choice([0.0001, 0.002, 0.03]) * random.uniform(-1, 1, replicates)
    return dp, debiased, random.choice([1.0, 0.5])


def comparative_claims(text, chosen, debiased):
    """Each (smaller method, larger method, concept, metric) that the text asserts."""
    claims = []
    for what, concept, low, high in re.findall(
        r"(gap|effect|turnover)(?: \w+ (\w+))? is smaller with (\w+) \w+ \w+ (\w+)", text
    ):
        metric = {"gap": "dp", "effect": "abs_change"}.get(what, what)
        claims.append([(low, high, concept or debiased[0], metric)])
    for concept, clauses in re.findall(r"Its gap(?: for (\w+))? (.*?)\.", text):
        for word, names in re.findall(r"is (smaller|larger) than that of (.*?)(?:, and|$)", clauses):
            pairs = [(chosen, name) if word == "smaller" else (name, chosen) for name in re.split(", | and ", names)]
            claims.append([(*pair, concept or debiased[0], "dp") for pair in pairs])
    moves = r"(\w+)(?: is passed over, since with it| is on [^:]*? On average,)? the gap for (\w+) (rises|falls)"
    for method, concept, verb in re.findall(moves, text):
        claims.append([("baseline", method, concept, "dp") if verb == "rises" else (method, "baseline", concept, "dp")])
    claims += [[("baseline", *names, "dp")] for names in re.findall(r"(\w+) raises the gap for (\w+)", text)]
    assert len(claims) == len(
        re.findall(r"\b(smaller|larger|less|more|better|worse|rises|raises|falls|lowers)\b", text)
    )
    return [claim for group in claims for claim in group]


@pytest.mark.parametrize("seed", range(30))
def test_the_advice_never_contradicts_its_tables(planted, seed):
    dp, debiased, strength = random_audit(seed)
    debiasing = planted(dp, debiased, strength=strength)
    finding = Finding.of(debiasing)
    chosen, mean = finding.recommended.method, {key: values.mean() for key, values in dp.items()}
    facts = [line for title, lines in finding.facts.items() if title not in ("To apply it", "Then") for line in lines]
    text = " ".join([*finding.headlines, *facts, *comparisons(debiasing)])

    cells = [
        cell
        for method, concept in dp
        for table in (concept_columns, method_columns)
        for cell in table(debiasing, concept, method).values()
    ]
    assert set(re.findall(r"\d+\.\d+", text)) <= {cell.text for cell in cells} | {"2.0", "0.5"}  # chance and strength
    assert "nan" not in text

    def p_value(method, against, concept, metric="dp"):
        tests = wj.compare(debiasing.result, method=method, against=against, metric=metric)
        return tests.set_index("concept")["p_value"][concept]

    claims, tested = comparative_claims(text, chosen, debiased), len(dp["baseline", "gender"]) > 1
    assert tested or not claims
    for low, high, concept, metric in claims:
        assert debiasing.figure(low, concept, metric) < debiasing.figure(high, concept, metric)
        assert p_value(low, high, concept, metric) < 0.05

    def does_harm(method):
        rises = {concept: mean[name, concept] - mean["baseline", concept] for name, concept in dp if name == method}
        return any(
            rise > 0.02 or (rise > 0.01 and tested and p_value(method, "baseline", concept) < 0.05)
            for concept, rise in rises.items()
        )

    total = {method: sum(mean[method, concept] for concept in debiased) for method, _ in dp}
    helpful = [method for method in total if total[method] < 0.9 * total["baseline"]]
    assert chosen in helpful if helpful else chosen is None
    if chosen:
        assert ("at strength 0.5" in finding.recommended.reason) == (strength == 0.5)
        assert ("Take care" in finding.recommended.cost) == does_harm(chosen) == all(map(does_harm, helpful))
        moved = {concept: abs(dp[chosen, concept] - dp["baseline", concept]).mean() for concept in debiasing.watched}
        assert not moved or f"side effect of {chosen} is on {max(moved, key=moved.get)}," in text


@pytest.mark.parametrize(
    ("age", "words"),
    [
        (level(0.097, 0.02), "the gap for age stays at 9.7 points."),
        (level(0.098, 0.02), "the gap for age goes from 9.7 to 9.8 points, which cannot be told from no change."),
    ],
)
def test_a_side_effect_that_averages_out_ends_in_a_conclusion(planted, age, words):
    advice = recommend(planted(gaps(baseline=0.1, wring=0.03) | gaps("age", baseline=0.097, wring=age)))
    assert advice.cost.endswith(words)


def test_a_debiased_gap_that_does_not_move_is_said_to_be_left(planted):
    dp = gaps(baseline=0.1, wring=0.03) | gaps("race", baseline=0.097, wring=0.097)
    reason = recommend(planted(dp, ("gender", "race"))).reason
    assert "takes the gap for gender from 10.0 to 3.0 points" in reason and "leaves the gap for race at 9.7" in reason
