import jax
import numpy as np

from wring_jax.kernels.balance import Problem, limited_pull

ROWS, K = 20_000, 400


def test_solving_on_the_best_rows_gives_the_pull_of_all_rows():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(ROWS, 1))
    members = np.eye(2)[(effects[:, 0] > 0).astype(int)]
    # The last query leans so far that its balanced top k lies outside its best rows.
    lean = np.array([0.05, -0.1, 0.9])
    scores = lean * effects + np.sqrt(1 - lean**2) * rng.normal(size=(ROWS, 3))
    problem = jax.tree.map(jax.numpy.float32, Problem(scores, effects, members, rng.poisson(1, ROWS)))
    solve = jax.jit(lambda tolerance: limited_pull(problem, np.full((3, 2), 0.5, np.float32), K, 0.1, 9.0, tolerance))
    (pull, shares), whole, unchecked = solve(0.01), solve(None)[0], solve(np.inf)[0]
    np.testing.assert_allclose(pull[:, 0], -lean, atol=0.06)
    np.testing.assert_allclose(shares, 0.5, atol=0.03)
    np.testing.assert_allclose(pull, whole, atol=1e-3)
    assert abs(unchecked - whole)[-1] > 0.1
