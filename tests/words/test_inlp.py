"""INLP removes only directions that the groups differ in, whatever their sizes and order."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from wring_jax import words
from wring_jax.methods import registry
from wring_jax.methods.evidence import Evidence, Reference


@pytest.mark.parametrize(
    "groups", [("he,him,man", "she,her"), ("he,him,man,boy,father,son", "she"), ("he,him", "she,her", "it,they")]
)
def test_seed_lists_of_any_lengths_give_one_edit_within_their_span(demo, unit_rows, groups):
    groups = [group.split(",") for group in groups]
    forward, backward = (
        words.fit(demo, "inlp", words.Concept(first, second, more=more)).directions
        for first, second, *more in (groups, [group[::-1] for group in groups])
    )
    assert_allclose(forward.T @ forward, backward.T @ backward, atol=1e-6)
    seeds = [unit_rows(demo.matrix[demo.rows(group)].astype(float)) for group in groups]
    assert_allclose(forward @ np.linalg.pinv(np.vstack(seeds)) @ np.vstack(seeds), forward, atol=1e-6)
    means = np.stack([group.mean(axis=0) for group in seeds])
    assert_allclose((means - means[0]) @ forward.T @ forward, means - means[0], atol=1e-4)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_group_with_no_images_changes_nothing(unit_rows, absent):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [150, 60])
    rows = np.float32(unit_rows(rng.normal(size=(210, 64)) + 0.5 * rng.normal(size=(2, 64))[labels] + 1))
    members = np.eye(2, dtype="f4")[labels]

    def projector(members):
        evidence = Evidence(sizes=members.shape[1:], reference=Reference(rows, np.ones(210, "f4"), members))
        basis = np.asarray(jax.jit(registry.get("inlp").fit)(evidence)["basis"])
        return basis.T @ basis

    assert_allclose(projector(np.insert(members, absent, 0, axis=1)), projector(members), atol=1e-3)
