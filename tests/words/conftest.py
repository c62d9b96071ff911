import numpy as np
import pytest

from wring_jax import words


@pytest.fixture(scope="session")
def demo():
    return words.demo_vectors()


@pytest.fixture(scope="session")
def demo_file(demo, tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "demo.bin"
    words.save(demo, path)
    return path


@pytest.fixture(scope="session")
def unit_rows():
    def scale(rows):
        rows = np.asarray(rows, np.float64)
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    return scale
