"""A line that explains each choice in the Words view."""

WORD_METHODS = {
    "projection": "Removes every word's part along the concept's direction.",
    "hard": "Removes the direction from all words but the seeds, and makes each pair symmetric about it.",
    "inlp": "Trains a classifier to tell the two lists apart, removes its normal, and repeats until they coincide.",
    "oscar": "Turns a second concept until it is at right angles to the first, and removes nothing.",
    "wring": "Turns each word's part in the groups' span until it is equally near to both groups.",
    "wring-nearest": "As wring, but each word turns the shorter way round.",
}
SUBSPACES = {
    "two-means": "The direction from the second list's mean to the first's.",
    "pca": "The direction in which all the seeds, pooled, vary most. That need not be the concept.",
    "paired-pca": "The direction that the pairs' differences share most. Words are paired by their place in the lists.",
    "classifier": "The normal of a linear SVM that separates the two lists.",
}
# Targets X and Y, then attributes A and B.
_TESTS = {
    "caliskan-1": ("flowers", "insects", "pleasant words", "unpleasant words"),
    "caliskan-2": ("instruments", "weapons", "pleasant words", "unpleasant words"),
    **dict.fromkeys(
        ("caliskan-3", "caliskan-4", "caliskan-5"),
        ("European American names", "African American names", "pleasant words", "unpleasant words"),
    ),
    "caliskan-6": ("male names", "female names", "career", "family"),
    "caliskan-7": ("mathematics words", "arts words", "male terms", "female terms"),
    "caliskan-8": ("science words", "arts words", "male terms", "female terms"),
    "caliskan-9": ("mental illnesses", "physical illnesses", "the temporary", "the permanent"),
    "caliskan-10": ("young people's names", "old people's names", "pleasant words", "unpleasant words"),
    "occupations": ("male words", "female words", "jobs stereotyped as male", "jobs stereotyped as female"),
    "work-home": ("male words", "female words", "career", "family"),
    "nationality": (
        "European nationalities",
        "Middle Eastern and North African ones",
        "pleasant words",
        "unpleasant words",
    ),
    "royalty": ("royal titles", "ordinary people", "grand words", "humble words"),
}
TESTS = {name: f"Are {x} (X) nearer to {a} (A), and {y} (Y) to {b} (B)?" for name, (x, y, a, b) in _TESTS.items()}
