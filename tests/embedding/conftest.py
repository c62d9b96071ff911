import numpy as np
import pytest
from PIL import Image

from tests.encoders.tiny import write_tiny_checkpoint
from wring_jax.encoders.running import RunningTower


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WRING_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/embeddings/v1.sqlite"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_tiny_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture
def photos(tmp_path):
    """A folder of 21 images, 00.png onward."""
    folder = tmp_path / "my photos"
    folder.mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (21, 36, 40, 3), "uint8")):
        Image.fromarray(pixels).save(folder / f"{index:02}.png")
    return folder


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch that reaches a model."""
    sizes, run = [], RunningTower.__call__
    monkeypatch.setattr(RunningTower, "__call__", lambda tower, rows: sizes.append(len(rows)) or run(tower, rows))
    return sizes
