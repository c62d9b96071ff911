import csv
import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from tests.data.pictures import encoded, lay_out, number_of, numbers, picture
from wring_jax import InputError, WringWarning
from wring_jax.data.images.image_files import image_formats
from wring_jax.data.images.pictures import thumbnails
from wring_jax.data.images.sources import open_images
from wring_jax.data.store import Store, load_store

FAIRFACE = "file,age,gender,race,service_test\n"
FASHION = "id,gender,baseColour,productDisplayName\n"


def test_a_plain_folder_passes_over_stray_files(tmp_path):
    files = {"b/é 1.PNG": 2, "a/z.JPG": 1, ".DS_Store": "x", "a/._z.JPG": "x", "__MACOSX/z.jpg": "x", "notes.txt": "x"}
    files |= {
        "a/@eaDir/z.JPG/SYNOPHOTO_THUMB_S.jpg": 5,
        "a/@eaDir/z.JPG/SYNOPHOTO_THUMB_M.jpg": 5,
        "a/plot.eps": "%!PS",
    }
    with pytest.warns(WringWarning, match="5 files are passed over.*: 2 in @eaDir, 1 .txt, 1 in __MACOSX, 1 .eps"):
        images = open_images(lay_out(tmp_path, files))
    assert (images.ids.tolist(), numbers(images)) == (["a/z.JPG", "b/é 1.PNG"], [1, 2])
    assert images.labels.to_dict("list") == {"folder": ["a", "b"]}
    assert numbers(open_images(images, limit=1)) == [1]


def test_rare_extensions_and_heic_are_read(tmp_path):
    image_formats()  # lets Pillow write HEIC
    formats = {"jpe": "JPEG", "jp2": "JPEG2000", "tga": "TGA", "pcx": "PCX", "pnm": "PPM", "HEIC": "HEIF"}
    files = {f"{n}.{suffix}": picture(n, format) for n, (suffix, format) in enumerate(formats.items())}
    assert numbers(open_images(lay_out(tmp_path, files))) == [0, 1, 2, 3, 4, 5]


def test_metadata_as_json_lines_and_in_each_split(tmp_path):
    lines = '{"file_name": "b.png", "g": "m", "boxes": [[1, 2]]}\n\n{"g": "007", "file_name": "in/a.png"}\n'
    lay_out(tmp_path, {"train/in/a.png": 1, "train/b.png": 2, "train/metadata.jsonl": lines, "other/c.png": 4})
    lay_out(tmp_path, {"test/b.png": 3, "test/metadata.csv": "file_name,g\nb.png,f\n"})
    assert open_images(tmp_path / "train").labels.to_dict("list") == {"g": ["m", "007"]}
    with pytest.warns(WringWarning, match="no row in any table.*other/c.png"):
        images = open_images(tmp_path)
    assert (images.ids.tolist(), numbers(images)) == (["test/b.png", "train/b.png", "train/in/a.png"], [3, 2, 1])
    assert images.labels.to_dict("list") == {"g": ["f", "m", "007"], "split": ["test", "train", "train"]}
    with pytest.raises(InputError, match=r"metadata\.jsonl: line 2 is not a JSON object"):
        open_images(lay_out(tmp_path, {"train/metadata.jsonl": "{}\n[1]"}))


@pytest.mark.filterwarnings("error")
def test_numbered_splits_with_tables_of_their_own_are_not_taken_for_fairface(tmp_path):
    lay_out(tmp_path, {"val/1.jpg": 1, "val/metadata.csv": "file_name,g\n1.jpg,f\n"})
    assert open_images(tmp_path).labels["g"].tolist() == ["f"]


def test_celebas_attribute_file_labels_any_folder_or_array(tmp_path):
    lay_out(tmp_path, {"faces/000001.jpg": 1, "faces/000002.jpg": 2})
    lay_out(tmp_path, {"attributes.txt": "2\nBlond_Hair Male \n000002.jpg  1 -1\n000001.jpg -1  1\n"})
    images = open_images(tmp_path / "faces", tmp_path / "attributes.txt")
    assert numbers(images) == [2, 1]
    for labels in (images.labels, load_store(np.eye(2), tmp_path / "attributes.txt", id_column="none").labels):
        assert labels[["gender", "hair"]].to_numpy().tolist() == [["female", "blond"], ["male", "not blond"]]


def test_waterbirds_codes_become_names(tmp_path):
    table = "img_id,img_filename,y,split,place,place_filename\n1,001.Gull/a.jpg,1,2,0,/f/forest/00002.jpg\n"
    table += "2,002.Wren/a.jpg,0,0,1,/o/ocean/00001.jpg\n"
    images = open_images(lay_out(tmp_path, {"001.Gull/a.jpg": 1, "002.Wren/a.jpg": 2, "metadata.csv": table}))
    rows = images.labels[["y", "place", "split"]].to_numpy().tolist()
    assert (numbers(images), rows) == ([1, 2], [["waterbird", "land", "test"], ["landbird", "water", "train"]])


def test_a_fairface_folder_with_no_table_names_it_and_still_shows_pictures(tmp_path):
    folder = lay_out(tmp_path / "FairFace", {"val/1.jpg": 1, "val/2.jpg": 2})
    with pytest.raises(InputError, match=r"no fairface_label_val\.csv"):
        open_images(folder)
    assert number_of(*thumbnails(load_store(np.eye(2), {"file": ["val/2.jpg", "val/1.jpg"]}), [0], source=folder)) == 2
    with pytest.warns(WringWarning, match=r"no fairface_label_val\.csv"):
        assert len(open_images(folder.rename(tmp_path / "faces"))) == 2


@pytest.mark.parametrize(
    "name", ["sub/é b.png", "sub\\é b.png", "./sub/e\u0301 b.PNG", "é b.png", "é b", "{}/sub/é b.png"]
)
def test_a_table_names_images_as_people_write_them(tmp_path, name):
    lay_out(tmp_path, {"a.png": 1, "sub/é b.png": 2})
    images = open_images(tmp_path, {"group": ["x", "y"], "Photo": [name.format(tmp_path), "a.png"]})
    assert (numbers(images), images.labels.to_dict("list")) == ([2, 1], {"group": ["x", "y"]})


def test_rows_with_no_image_and_images_with_no_row_are_reported(tmp_path):
    lay_out(tmp_path, {"a.png": 1, "b.png": 2, "labels.csv": "file,g\ngone.png,x\nb.png,y\n"})
    with pytest.warns(WringWarning) as caught:
        images = open_images(tmp_path)
    assert (numbers(images), images.labels["g"].tolist()) == ([2], ["y"])
    assert [str(warning.message).rpartition("left out: ")[2] for warning in caught] == ["a.png.", "gone.png."]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"file": ["1.png"]}, "several images answer to 1.png"),
        ({"file": ["val/1.png", "VAL/1.png"]}, "more than one row"),
        ({"file": ["train/2.png"]}, "no column names the images"),
        ({"age": [2]}, "no column names the images"),
    ],
)
def test_a_table_that_could_mislabel_is_refused(tmp_path, labels, cause):
    with pytest.raises(InputError, match=cause):
        open_images(lay_out(tmp_path, {"train/1.png": 1, "val/1.png": 2, "val/2.png": 3}), labels)


@pytest.mark.parametrize("inner", ["", "fairface-img-margin025-trainval/"])
def test_fairface(tmp_path, inner):
    files = {f"{inner}train/1.jpg": 1, f"{inner}val/1.jpg": 2, f"{inner}val/10.jpg": 3, f"{inner}val/2.jpg": 4}
    files["fairface_label_train.csv"] = FAIRFACE + "train/1.jpg,0-2,Male,White,True\n"
    files["fairface_label_val.csv"] = FAIRFACE + "".join(f"val/{n}.jpg,3-9,Female,Black,True\n" for n in (1, 2, 10))
    images = open_images(lay_out(tmp_path, files))
    assert (numbers(images), images.labels["split"].tolist()) == ([1, 2, 4, 3], ["train", "val", "val", "val"])
    shutil.rmtree(tmp_path / inner / "train")
    with pytest.warns(WringWarning, match="train.csv is left out"):
        assert open_images(tmp_path).ids.tolist() == ["val/1.jpg", "val/2.jpg", "val/10.jpg"]
    shutil.rmtree(tmp_path / inner / "val")
    with pytest.raises(InputError, match="Download fairface-img"):
        open_images(tmp_path)


@pytest.mark.parametrize(("outer", "copy"), [("", "myntradataset/"), ("fashion-dataset/", "fashion-dataset/")])
def test_fashion_with_its_commas_missing_images_and_second_copy(tmp_path, outer, copy):
    files = {"styles.csv": FASHION + "9,Men,Red,Tie, Belt\n12347,Men,Red,Suit\n3,Women,,Bag\n", "images/3.jpg": 3}
    files["images/9.jpg"] = 9
    lay_out(tmp_path, {outer + inner + name: content for inner in ("", copy) for name, content in files.items()})
    with pytest.warns(WringWarning, match="1 of 3 rows have no image.*12347"):
        images = open_images(tmp_path)
    assert (images.ids.tolist(), numbers(images)) == (["9", "3"], [9, 3])
    assert images.labels["productDisplayName"].tolist() == ["Tie, Belt", "Bag"]


@pytest.mark.parametrize(
    ("folder", "lists"),
    [
        (
            "Img/img_align_celeba",
            {
                "Anno/list_attr_celeba.txt": "2\r\nBlond_Hair Male \r\n000001.jpg  1 -1\r\n000002.jpg -1  1\r\n",
                "Eval/list_eval_partition.txt": "000001.jpg 0\n000002.jpg 2\n",
            },
        ),
        (
            "img_align_celeba/img_align_celeba",
            {
                "list_attr_celeba.csv": "image_id,Blond_Hair,Male\n000001.jpg,1,-1\n000002.jpg,-1,1\n",
                "list_eval_partition.csv": "image_id,partition\n000001.jpg,0\n000002.jpg,2\n",
            },
        ),
    ],
    ids=["official", "kaggle"],
)
def test_celeba(tmp_path, folder, lists):
    with pytest.raises(InputError, match=r"Download img_align_celeba.zip"):
        open_images(lay_out(tmp_path, lists))
    with pytest.raises(InputError, match=r"img_align_celeba.zip is a web page"):
        open_images(lay_out(tmp_path, {"img_align_celeba.zip": "<!DOCTYPE html><title>Virus scan warning"}))
    images = open_images(lay_out(tmp_path, {f"{folder}/000001.jpg": 1, f"{folder}/000002.jpg": 2}))
    assert (images.ids.tolist(), numbers(images)) == (["000001.jpg", "000002.jpg"], [1, 2])
    assert images.labels.to_dict("list") == {
        "gender": ["female", "male"],
        "hair": ["blond", "not blond"],
        "Blond_Hair": [True, False],
        "Male": [False, True],
        "split": ["train", "test"],
    }


def test_spawrious(tmp_path):
    lay_out(tmp_path / "spawrious224", {"1/beach/corgi/a.png": 3, "0/snow/bulldog/a.png": 2, "0/dirt/corgi/a.png": 1})
    images = open_images(tmp_path)
    assert numbers(images) == [1, 2, 3]
    assert images.labels.to_numpy().tolist() == [
        ["corgi", "dirt", "0"],
        ["bulldog", "snow", "0"],
        ["corgi", "beach", "1"],
    ]
    assert list(open_images(tmp_path / "spawrious224" / "0").labels) == ["breed", "background"]


def hub_shard(path, shades, metadata=None):
    columns = {"image": [{"bytes": picture(shade), "path": None} for shade in shades]}
    columns |= {"age": [8] * len(shades), "gender": [n % 2 for n in shades], "race": shades}
    path.parent.mkdir(exist_ok=True)
    table = pa.table(columns | {"service_test": [True] * len(shades)}, metadata=metadata)
    parquet.write_table(table, path, row_group_size=2)


def test_fairface_from_the_hub_in_any_order_and_from_threads(tmp_path):
    hub_shard(tmp_path / "0.25" / "train-00000-of-00001-ab.parquet", [0, 1, 2, 3, 4])
    hub_shard(tmp_path / "0.25" / "validation-00000-of-00001-cd.parquet", [5, 6])
    hub_shard(tmp_path / "1.25" / "train-00000-of-00001-ef.parquet", [1])
    with pytest.warns(WringWarning, match=r"two crops.*Reading 0\.25"):
        images = open_images(lay_out(tmp_path, {"card.png": 9}))
    assert images.labels.iloc[5].tolist() == ["more than 70", "Female", "Latino_Hispanic", True, "validation"]
    rows = [6, 0, 3, 5, 1, 4, 2] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(map(number_of, pool.map(images.read, rows))) == rows


def test_a_folder_that_leaves_its_images_or_labels_in_doubt_is_refused(tmp_path):
    hub_shard(tmp_path / "old" / "train-00001-of-00002.parquet", [0, 1])
    with pytest.raises(InputError, match="1 of the 2 shards"):
        open_images(tmp_path)
    hub_shard(tmp_path / "new" / "train-00000-of-00001.parquet", [0, 1])
    with pytest.raises(InputError, match="several sets of Parquet files: new, old"):
        open_images(tmp_path)
    files = {"a.png": 1, "labels.csv": "file,g\na.png,x\n", "labels.tsv": "file\tg\na.png\ty\n"}
    with pytest.raises(InputError, match=r"both labels\.csv and labels\.tsv"):
        open_images(lay_out(tmp_path / "plain", files))


def test_a_hub_files_own_class_names_win(tmp_path):
    info = {"info": {"features": {"gender": {"_type": "ClassLabel", "names": ["f", "m"]}}}}
    hub_shard(tmp_path / "a.parquet", [0, 1], {"huggingface": json.dumps(info)})
    labels = open_images(tmp_path / "a.parquet", {"extra": ["x", "y"]}).labels
    assert labels[["gender", "extra"]].to_dict("list") == {"gender": ["f", "m"], "extra": ["x", "y"]}


def test_missing_data_says_what_to_do(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.png", picture(1))
    for source, remedy in [
        (tmp_path, "Unpack it"),
        (tmp_path / "photos.zip", "Unpack it"),
        (tmp_path / "CelebA", "Download img_align_celeba.zip"),
        (tmp_path / "spawrious224", "aengusl/spawrious"),
        (tmp_path / "other", "does not exist"),
    ]:
        with pytest.raises(InputError, match=remedy):
            open_images(source)


def test_thumbnails_follow_ids_and_survive_missing_images(tmp_path):
    large = encoded(Image.new("RGB", (400, 200), (30, 30, 30)))
    images = open_images(lay_out(tmp_path, {"1.png": 1, "2.png": "corrupt", "3.png": large}))
    store = Store(np.array(["3.png", "gone.png", "2.png"]), np.ones((3, 2)), images.labels, source=images.source)
    first, gone, corrupt = thumbnails(store, [0, 1, 2], size=50)
    assert (number_of(first), Image.open(io.BytesIO(first)).size, gone, corrupt) == (3, (50, 25), None, None)
    assert thumbnails(store, [0], source=tmp_path / "moved") == [None]


@pytest.mark.parametrize(
    "labels",
    [
        {"photo": ["10.png", "2.png", "1.png"]},
        {"id": [0, 1, 2], "uri": ["s3://bucket/a/010.png", "s3://bucket/a/002.png", "s3://bucket/a/001.png"]},
        {"id": [10, 2, 1]},
        pd.DataFrame({"g": list("aba")}, ["10.png", "2.png", "1.png"]),
    ],
)
def test_pictures_are_found_by_any_key(tmp_path, labels):
    lay_out(tmp_path, {"1.png": 1, "2.png": 2, "10.png": 10})
    assert list(map(number_of, thumbnails(load_store(np.eye(3), labels), [0, 1, 2], source=tmp_path))) == [10, 2, 1]


def test_pictures_go_by_sorted_names_only_when_asked(tmp_path):
    lay_out(tmp_path, {"1.png": 1, "2.png": 2, "10.png": 10})
    with pytest.warns(WringWarning, match="none is shown"):
        assert thumbnails(load_store(np.eye(3), {"g": list("aba")}), [0, 1], source=tmp_path) == [None, None]
    asked = load_store(np.eye(3), {"g": list("aba")}, id_column="none")
    assert list(map(number_of, thumbnails(asked, [0, 1], source=tmp_path))) == [1, 10]


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize(
    ("name", "table", "file"),
    [("fairface", "fairface_label_val.csv", "{}"), ("fashion", "styles.csv", "images/{}.jpg")],
)
def test_real_data_opens_in_its_tables_order(shared, name, table, file):
    folder = shared / "data" / name
    with (folder / table).open(newline="") as lines:
        ids = [row[0] for row in csv.reader(lines)][1:]
    images = open_images(folder)
    assert images.ids.tolist() == ids
    assert images.read(len(ids) - 1) == (folder / file.format(ids[-1])).read_bytes()
    assert load_store(folder / "siglip-images.npy", folder / table).labels.equals(images.labels)
