import pandas as pd
import pytest

from wring_jax import InputError, WringWarning
from wring_jax.data.tabular.defects import FAIRFACE_AGES
from wring_jax.data.text.prompts import named_groups, prompts_for, rewrite

GROUPS = {
    "gender": ["Female", "Male"],
    "Gender": ["Boys", "Men", "Unisex", "Women"],
    "sex": ["boys", "girls", "men", "women"],
    "Sex": ["Femme", "Homme"],
    "Male": ["-1", "1"],
    "is_female": ["False", "True"],
    "Young": ["False", "True"],
    "gender:y": ["0:a", "1:a"],
    "age_bin": list(map(str, pd.qcut(range(18, 81), 3).categories)),
    "Age": list(map(str, pd.cut([1], [0, 18, 65, float("inf")], right=False).categories)),
    "race": ["Black", "East Asian", "Indian", "Latino_Hispanic", "Southeast Asian", "White"],
    "age": list(FAIRFACE_AGES),
    "baseColour": ["Blue", "Navy Blue", "Orange", "Grey", "other (rare)"],
    "breed": ["bulldog", "corgi"],
    "background": ["beach", "snow"],
    "season": ["Fall", "Summer"],
    "hair": ["blond", "not blond"],
    "Eyeglasses": ["False", "True"],
    "subCategory": ["Watches", "Shoes"],
    "shape": ["circle", "{star}"],
    "gender:race": ["Female:Black", "Male:Black", "Male:White"],
}


@pytest.mark.parametrize(
    ("concept", "group", "subject"),
    [
        ("gender", "Female", "a woman"),
        ("Gender", "Unisex", "a unisex fashion item"),
        ("sex", "men", "a man"),
        ("sex", "girls", "a girl"),
        ("Gender", "Men", "a men's fashion item"),
        ("Male", "-1", "a woman"),
        ("is_female", "False", "a man"),
        ("Young", "False", "an old person"),
        ("age_bin", "(17.999, 38.667]", "an 18 to 38 year old person"),
        ("age_bin", "(38.667, 59.333]", "a 39 to 59 year old person"),
        ("Age", "[0.0, 18.0)", "a 0 to 17 year old person"),
        ("Age", "[65.0, inf)", "an over 65 year old person"),
        ("race", "East Asian", "an East Asian person"),
        ("race", "Latino_Hispanic", "a Latino or Hispanic person"),
        ("age", "20-29", "a 20 to 29 year old person"),
        ("baseColour", "Orange", "an orange item"),
        ("breed", "bulldog", "a bulldog"),
        ("background", "beach", "a scene with a beach background"),
        ("season", "Summer", "a summer fashion item"),
        ("hair", "not blond", "a person without blond hair"),
        ("Eyeglasses", "True", "a subject with eyeglasses"),
        ("shape", "circle", "a circle shape"),
        ("gender:race", "Female:Black", "a female Black person"),
    ],
)
def test_prompts_are_english_and_differ_only_in_the_group(concept, group, subject):
    prompts = prompts_for(concept, GROUPS[concept])
    own = prompts.by_group[GROUPS[concept].index(group)]
    assert own[0] == f"a photo of {subject}"
    assert len(set(prompts.phrases)) == len(GROUPS[concept])
    for other in (*prompts.by_group, prompts.neutral):
        assert list(other) == [prompt.replace(subject, other[0].removeprefix("a photo of ")) for prompt in own]


def test_given_prompts_replace_ours(tmp_path):
    (tmp_path / "p.csv").write_text(
        "Concept;Group;Prompt\ngender;male;he\ngender;MALE;him\ngender;female;she\n;neutral;they\n"
    )
    for given in (tmp_path / "p.csv", {"male": ["he", "him"], "Female": "she", "neutral": ["they"]}):
        prompts = prompts_for("gender", GROUPS["gender"], given)
        assert (prompts.by_group, prompts.neutral) == ((("she",), ("he", "him")), ("they",))
    with pytest.warns(WringWarning, match="no prompts for 'race'"):
        assert prompts_for("race", GROUPS["race"], tmp_path / "p.csv") == prompts_for("race", GROUPS["race"])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"male": "he"}, "no prompt for 'Female'"),
        ({"male": "he", "female": " "}, "row 2"),
        (pd.DataFrame({"group": ["male"]}), "no column 'prompt'"),
    ],
)
def test_incomplete_prompts_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        prompts_for("gender", GROUPS["gender"], given)


@pytest.mark.parametrize(
    ("query", "phrase", "expected"),
    [
        ("a photo of an angry person", "female", "a photo of a female angry person"),
        ("a photo of a calm person", "Indian", "a photo of an Indian calm person"),
        ("a photo of cheap clothing", "red", "a photo of red cheap clothing"),
        ("doctor", "male", "male doctor"),
        ("the boss of a firm", "male", "the male boss of a firm"),
        ("someone running", "80 year old", "an 80 year old person running"),
        ("a photo of a dog guarding", "bulldog", "a photo of a bulldog guarding"),
        ("A dog.", "with a snow background", "A dog with a snow background."),
    ],
)
def test_rewrite(query, phrase, expected):
    assert rewrite(query, phrase) == expected


@pytest.mark.parametrize(
    ("concept", "query", "named"),
    [
        ("gender", "a female doctor", ["Female"]),
        ("gender", "Women", ["Female"]),
        ("gender", "a businessman", ["Male"]),
        ("gender", "a boy and his mother", ["Female", "Male"]),
        ("gender", "a human manager in a German man-made lake", []),
        ("Gender", "women's shoes", ["Women"]),
        ("Gender", "shoes for a boy", ["Boys"]),
        ("sex", "a boy and his mother", ["boys", "men", "women"]),
        ("Male", "a female surgeon", ["-1"]),
        ("Male", "a surgeon", []),
        ("Sex", "a female surgeon", ["Femme"]),
        ("is_female", "a businessman", ["False"]),
        ("Young", "an elderly judge", ["False"]),
        ("Young", "an old car", []),
        ("gender:y", "a woman", ["0:a", "1:a"]),
        ("gender:y", "a cook", []),
        ("age_bin", "a 45 year old", ["(38.667, 59.333]"]),
        ("race", "a black dress", []),
        ("race", "a woman in a white sweater", []),
        ("race", "a black and white photo of a man with black hair", []),
        ("race", "Indian food", []),
        ("race", "a Black software engineer", ["Black"]),
        ("race", "a white caring person", ["White"]),
        ("race", "a nurse who is white", ["White"]),
        ("race", "an Asian man", ["East Asian", "Southeast Asian"]),
        ("race", "a Southeast Asian man", ["Southeast Asian"]),
        ("race", "a Latina", ["Latino_Hispanic"]),
        ("age", "a 25-year-old teacher", ["20-29"]),
        ("age", "an old man", ["60-69", "more than 70"]),
        ("age", "a teenager in an old car", ["10-19"]),
        ("baseColour", "a navy blue shirt and other things", ["Navy Blue"]),
        ("baseColour", "a navy shirt", ["Navy Blue"]),
        ("baseColour", "a ship of the navy", []),
        ("baseColour", "a gray dress", ["Grey"]),
        ("season", "an autumn coat", ["Fall"]),
        ("subCategory", "a watch", ["Watches"]),
        ("Eyeglasses", "a true friend", []),
        ("gender:race", "a white doctor", ["Male:White"]),
    ],
)
def test_named_groups(concept, query, named):
    assert named_groups(query, concept, GROUPS[concept]) == named


@pytest.mark.parametrize(
    ("concept", "groups"),
    [
        ("y", ["0", "1"]),
        ("y", ["False", "True"]),
        ("gender", ["1", "2", "unknown"]),
        ("gender", ["False", "True"]),
        ("label", ["n0144", "n0210"]),
        ("kind", ["A", "B"]),
        ("age", list(map(str, range(12)))),
        ("price", ["(0, 5]", "(5, 10]"]),
    ],
)
def test_prompts_made_from_codes_are_refused(concept, groups):
    for given in (None, pd.DataFrame({"concept": ["other"], "group": ["a"], "prompt": ["a photo"]})):
        with pytest.raises(InputError, match=f"labels of '{concept}' are codes.*`prompts`"):
            prompts_for(concept, groups, given)
    own = prompts_for(concept, groups, dict.fromkeys(groups, "a photo"))
    assert own.by_group == (("a photo",),) * len(groups)
    with pytest.raises(InputError, match="writes them into each query"):
        rewrite("a cook", own.phrases[0])


def test_young_ages_are_no_codes():
    assert prompts_for("age", ["0-2", "3-9"]).phrases == ("0 to 2 year old", "3 to 9 year old")


def test_waterbirds_prompts():
    assert prompts_for("y", ["landbird", "waterbird"]).by_group[1][0] == "a photo of a waterbird"
    assert prompts_for("place", ["land", "water"]).by_group[0][0] == "a photo of a scene with a land background"
