import pytest

from tests.encoders.tiny import write_tiny_checkpoint


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_tiny_checkpoint(tmp_path_factory.mktemp("models") / "tiny", seed=1)
