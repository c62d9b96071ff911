import pytest

from wring_jax.data.tabular.defects import FAIRFACE_AGES
from wring_jax.data.text.mentions import named_groups

GROUPS = {
    "gender": ["Female", "Male"],
    "race": ["Black", "Indian", "White"],
    "age": list(FAIRFACE_AGES),
    "baseColour": ["Blue", "Cream", "Rose"],
    "gender:race": ["Female:Black", "Female:White", "Male:White"],
}


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("a heroine", ["Female"]),
        ("a lad", ["Male", "3-9", "10-19"]),
        ("una doctora", ["Female"]),
        ("un doctor", []),
        ("eine ÄRZTIN", ["Female"]),
        ("eine Arztin", ["Female"]),
        ("女医生", ["Female"]),
        ("una mujer negra", ["Female", "Black"]),
        ("un vestido negro", []),
        ("a woman doctor", ["Female"]),
        ("a king size bed", []),
        ("a king waves", ["Male"]),
        ("a king's portrait", ["Male"]),
        ("baby carrots", []),
        ("a baby sleeping", ["0-2"]),
        ("a Kenyan in his forties", ["Male", "Black", "40-49"]),
        ("a 12 year old whisky", []),
        ("white face paint", []),
        ("a singer in black", []),
        ("face cream", []),
        ("a rose in a vase", []),
        ("a cream dress", ["Cream"]),
        ("a dress in cream", ["Cream"]),
        ("shirt blue", ["Blue"]),
        ("a mayor with a calm manner", []),
        ("mrs Smith in gales", ["Female"]),
        ("a homemaker or a nurse", []),
    ],
)
def test_each_concept_is_decided_alone(query, named):
    concepts = ("gender", "race", "age", "baseColour")
    assert [group for name in concepts for group in named_groups(query, name, GROUPS[name])] == named


@pytest.mark.parametrize(
    ("concept", "words", "named"),
    [
        ("gender", {"FEMALE": ["Wahine-Toa"]}, ["Female"]),
        ("gender", {"Gender": ["wahine"]}, ["Female", "Male"]),
        ("gender", {"Female": ["wahin", "", "(.*)"]}, []),
        ("race", {"Female": ["wahine"]}, []),
        ("gender:race", {"Female": ["wahine"]}, ["Female:Black", "Female:White"]),
    ],
)
def test_users_add_whole_words(concept, words, named):
    assert named_groups("two wāhine toa", concept, GROUPS[concept], words) == named


@pytest.mark.parametrize(
    ("query", "concept", "named"),
    [
        ("ein Junge", "gender", ["Male"]),
        ("ein Hund", "gender", []),
        ("a man", "gender", ["Male"]),
        ("a man-made lake", "gender", []),
        ("a bachelor", "gender", ["Male"]),
        ("a bachelor of arts", "gender", []),
        ("a dark skinned nurse", "race", ["Black"]),
        ("una persona mayor", "age", ["60-69", "more than 70"]),
        ("someone aged 45", "age", ["40-49"]),
        ("in their late 20s", "age", ["20-29"]),
    ],
)
def test_a_word_is_read_with_those_around_it(query, concept, named):
    assert named_groups(query, concept, GROUPS[concept]) == named
