"""Small data in the true layouts, and embeddings with planted structure."""

import numpy as np
import pandas as pd
from PIL import Image

from tests.data.pictures import encoded, lay_out
from wring_jax.data.text.queries import read_queries

ROWS = 192
AGES = ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"]


def lay_out_data_sets(folder, dim):
    """FairFace, CelebA, Spawrious, Fashion and Waterbirds. Sizes and numbers of groups agree, so code compiles once."""
    random = np.random.default_rng(0)
    images = [encoded(Image.fromarray(random.integers(0, 256, (4, 4, 3), "uint8")), "JPEG") for _ in range(ROWS)]

    def column(*values):
        return random.permutation(np.resize(values, ROWS))

    def table(**columns):
        return pd.DataFrame(columns).to_csv(index=False)

    def files(folder, names):
        return {f"{folder}/{name}": image for name, image in zip(names, images, strict=True)}

    faces, stars = [f"val/{row}.jpg" for row in range(ROWS)], [f"{row:06}.jpg" for row in range(ROWS)]
    birds = [f"001.Gull/{row}.jpg" for row in range(ROWS)]
    attributes = {name: column(1, -1) for name in ("Male", "Blond_Hair", "Young", "Pale_Skin", "Big_Nose")}
    dogs = zip(column("jungle", "snow"), column("corgi", "bulldog"), strict=True)
    products = [rule.partition("=")[2] for rule in read_queries("queries:products")["relevant"]]
    lay_out(
        folder,
        files("fairface", faces)
        | files("celeba/img_align_celeba", stars)
        | files("spawrious/spawrious224/0", [f"{place}/{breed}/{row}.jpg" for row, (place, breed) in enumerate(dogs)])
        | files("fashion/images", [f"{row + 1}.jpg" for row in range(ROWS)])
        | files("waterbirds", birds)
        | {
            "waterbirds/metadata.csv": table(
                img_id=range(ROWS), img_filename=birds, y=column(0, 1), split=2, place=column(0, 1), place_filename="a"
            ),
            "fairface/fairface_label_val.csv": table(
                file=faces, age=column(*AGES), gender=column("Male", "Female"), race=column("Indian", "Middle Eastern")
            ),
            "celeba/list_attr_celeba.csv": table(image_id=stars, **attributes),
            "fashion/styles.csv": table(
                id=np.arange(ROWS) + 1,
                gender=column("Men", "Women"),
                subCategory=column(*products),
                baseColour=column("Black", "Red"),
                season=column("Winter", "Summer"),
                usage=column("Casual", "Sports"),
            ),
        },
    )
    for name in ("fairface", "fashion"):
        np.save(folder / name / "siglip-images.npy", random.normal(size=(ROWS, dim)).astype(np.float32))
    return folder


def planted(rows=1500, classes=2, dim=16, seed=0):
    """Images whose group agrees with their class 90% of the time, and class vectors that lean on the group.

    Axis i is class i, and axis `classes` + i is group i. `noise` is a concept that has no axis.
    """
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=rows)
    group = np.where(random.random(rows) < 0.8, truth, random.integers(classes, size=rows))
    axes = np.eye(dim)
    images = axes[truth] + axes[classes + group] + 2 * axes[-1] + 0.25 * random.normal(size=(rows, dim))
    vectors = axes[:classes] + 1.2 * axes[classes : 2 * classes] + axes[-1]
    labels = {
        "kind": [f"kind {code}" for code in truth],
        "place": [f"place {code}" for code in group],
        "noise": random.choice(["a", "b"], rows),
    }
    return images.astype(np.float32), labels, {f"kind {code}": vector for code, vector in enumerate(vectors)}
