import jax
import pytest

from tests.encoders.tiny import write_tiny_checkpoint


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_tiny_checkpoint(tmp_path_factory.mktemp("models") / "tiny", seed=1)


@pytest.fixture(scope="module", autouse=True)
def _quick_compiling():
    """On data this small, compiling is nearly all of the time."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
