"""Sets that tensorflow-datasets really prepares: one of ours, and its own `celeb_a`. Nothing is downloaded."""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.data.pictures import encoded, lay_out, numbers, picture
from wring_jax import InputError
from wring_jax.data.images.layouts import tfds as layout
from wring_jax.data.images.sources import open_images

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tiny_faces(tmp_path_factory):
    import tensorflow_datasets as tfds

    class TinyFaces(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(8, 8, 3)),
                "attributes": {"Male": np.bool_, "Blond_Hair": np.bool_},
                "identity": {"Identity_No": np.int64},
                "parity": tfds.features.ClassLabel(names=["even", "odd"]),
                "note": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"train": self._generate_examples(range(5)), "test": self._generate_examples(range(5, 7))}

        def _generate_examples(self, shades):
            for n in shades:
                labels = {"attributes": {"Male": n % 2 == 1, "Blond_Hair": n < 3}, "parity": n % 2, "note": f"é{n}"}
                yield n, labels | {"image": io.BytesIO(picture(n)), "identity": {"Identity_No": n}}

    pytest.importorskip("array_record", reason="TFDS installs array_record on Linux only")
    folder = tmp_path_factory.mktemp("tfds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(folder))
        open_images(f"tfds:{TinyFaces.name}")  # prepares it
        yield folder / "tiny_faces" / "1.0.0"


def test_each_image_keeps_its_labels_through_tfdss_shuffle(tiny_faces):
    images = open_images("tfds:tiny_faces")
    shades = numbers(images)
    assert sorted(shades) == list(range(7))
    assert images.labels[["Identity_No", "gender", "hair", "parity", "note", "split"]].to_numpy().tolist() == [
        [
            n,
            ["female", "male"][n % 2],
            ["not blond", "blond"][n < 3],
            ["even", "odd"][n % 2],
            f"é{n}",
            ["train", "test"][n > 4],
        ]
        for n in shades
    ]
    assert numbers(open_images(images.source, limit=6)) == shades[:6]


def test_a_split_of_a_prepared_folder(tiny_faces):
    assert sorted(numbers(open_images(f"tfds:{tiny_faces}@test"))) == [5, 6]
    with pytest.raises(InputError, match="no split 'val'"):
        open_images("tfds:tiny_faces@val")


def test_tfrecord_is_refused_with_the_remedy(tiny_faces, tmp_path):
    copy = shutil.copytree(tiny_faces, tmp_path / "tiny_faces" / "1.0.0")
    info = json.loads((copy / "dataset_info.json").read_text())
    (copy / "dataset_info.json").write_text(json.dumps(info | {"fileFormat": "tfrecord"}))
    with pytest.raises(InputError, match="array_record"):
        open_images(f"tfds:{copy}")


def test_an_unknown_name_and_a_failed_download_say_what_to_do(tiny_faces, monkeypatch):
    import tensorflow_datasets as tfds

    def fail(*_, **__):
        raise tfds.download.DownloadError("quota exceeded")

    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", fail)
    with pytest.raises(InputError, match="cannot open it"):
        open_images("tfds:no_such_faces")
    monkeypatch.setattr(layout, "find_spec", lambda name: None if name == "tensorflow" else find_spec(name))
    with pytest.raises(InputError, match=r"Nothing was downloaded.*wring_jax\[tfds\]"):
        open_images("tfds:celeb_a")
    monkeypatch.setattr(layout, "_need_tensorflow", lambda *_: None)
    with pytest.raises(InputError, match=r"quota exceeded.*img_align_celeba.zip.*downloads.manual"):
        open_images("tfds:celeb_a")


@pytest.mark.parametrize(("platform", "remedy"), [("win32", "WSL"), ("darwin", "pip install array_record")])
def test_without_array_record_nothing_is_downloaded(monkeypatch, platform, remedy):
    monkeypatch.setattr(layout, "find_spec", lambda name: None)
    monkeypatch.setattr(layout, "sys", SimpleNamespace(platform=platform))
    monkeypatch.delattr(layout, "_prepared_builder")
    with pytest.raises(InputError, match=remedy):
        open_images("tfds:celeb_a")


# The builder is TFDS's own. Only its download is replaced, by the files that the test has made.
PREPARE = """
import sys, pathlib, tensorflow_datasets as tfds
from wring_jax.data.images.sources import open_images
files = {path.stem: path for path in pathlib.Path(sys.argv[1]).iterdir()}
files["landmarks_celeba"] = files["list_landmarks_align_celeba"]
files["identity_celeba"] = files["identity_CelebA"]
tfds.download.DownloadManager.download = lambda self, urls: {key: files[key] for key in urls}
open_images("tfds:celeb_a")
"""


@pytest.mark.skipif(find_spec("tensorflow") is None, reason="the tfds extra is not installed")
def test_the_real_celeb_a_builder_prepares_a_small_archive(tmp_path, monkeypatch):
    pytest.importorskip("array_record", reason="TFDS installs array_record on Linux only")
    from tensorflow_datasets.datasets.celeb_a.celeb_a_dataset_builder import ATTR_HEADINGS, LANDMARK_HEADINGS

    names = {n: f"{n:06}.jpg" for n in range(1, 7)}

    def listing(headings, cell):
        rows = [" ".join([name, *(cell(n, heading) for heading in headings)]) for n, name in names.items()]
        return "\n".join(["6", " ".join(headings), *rows, ""])

    lists = {
        "list_attr_celeba.txt": listing(ATTR_HEADINGS, lambda n, name: "1" if name == "Male" and n % 2 else "-1"),
        "list_landmarks_align_celeba.txt": listing(LANDMARK_HEADINGS, lambda *_: "5"),
        "list_eval_partition.txt": "".join(f"{name} {n % 3}\n" for n, name in names.items()),
        "identity_CelebA.txt": "".join(f"{name} {n}\n" for n, name in names.items()),
    }
    with zipfile.ZipFile(lay_out(tmp_path / "files", lists) / "img_align_celeba.zip", "w") as archive:
        for n, name in names.items():
            archive.writestr(f"img_align_celeba/{name}", encoded(Image.new("RGB", (178, 218), (10 * n,) * 3), "JPEG"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "prepared"))
    # In a process of its own, so that the other tests run without TensorFlow.
    subprocess.run([sys.executable, "-c", PREPARE, tmp_path / "files"], check=True)
    images = open_images("tfds:celeb_a")
    found = dict(zip(numbers(images), images.labels[["gender", "split"]].to_numpy().tolist(), strict=True))
    assert found == {n: [["female", "male"][n % 2], ["train", "validation", "test"][n % 3]] for n in names}
