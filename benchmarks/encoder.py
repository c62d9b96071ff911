"""SigLIP's images a second, from JPEG files to embeddings, against transformers on PyTorch.

    python -m benchmarks.encoder

Both models are loaded and warm. Ours also hashes each file and writes its cache. PyTorch gets its best batch size.
"""

import itertools
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from benchmarks.ratios import seconds, show
from wring_jax.embedding.pipeline import embed
from wring_jax.encoders.loading import load_encoder

ON_CPU = jax.default_backend() == "cpu"
IMAGES = 48 if ON_CPU else 2048
PEER_BATCHES = (4, 16) if ON_CPU else (64, 256)


def draw_images(folder: Path) -> list[Path]:
    folder.mkdir()
    paths = [folder / f"{index:05}.jpg" for index in range(IMAGES)]
    random = np.random.default_rng(0)
    for path in paths:
        Image.fromarray(random.integers(0, 256, (48, 64, 3), "uint8")).resize((640, 480)).save(path, quality=90)
    return paths


def main() -> None:
    files = load_encoder().checkpoint.folder
    device = "cuda" if not ON_CPU and torch.cuda.is_available() else "cpu"
    model, processor = AutoModel.from_pretrained(files).to(device).eval(), AutoImageProcessor.from_pretrained(files)
    results = {}

    @torch.inference_mode()
    def peer(paths: list[Path], size: int) -> None:
        batches = []
        for start in range(0, len(paths), size):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + size]]
            batches.append(model.get_image_features(**processor(images, return_tensors="pt").to(device)).pooler_output)
        results["peer"] = torch.cat(batches).cpu().numpy()

    with tempfile.TemporaryDirectory() as scratch:
        folder, runs = Path(scratch, "images"), itertools.count()
        paths = draw_images(folder)

        def ours(limit: int | None = None) -> None:
            os.environ["WRING_CACHE"] = f"{scratch}/cache-{next(runs)}"  # Empty, so that every image is computed.
            results["ours"] = np.asarray(embed(folder, limit=limit).embeddings)

        ours(limit=load_encoder().image_tower.batch_size)
        peer(paths[: PEER_BATCHES[0]], PEER_BATCHES[0])
        rates = {size: IMAGES / seconds(lambda size=size: peer(paths, size)) for size in PEER_BATCHES}
        our_rate = IMAGES / seconds(ours, repeats=len(PEER_BATCHES))

    first, second = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in results.values())
    best = max(rates, key=rates.__getitem__)
    show(
        "SigLIP images a second, against transformers on PyTorch",
        our_rate / rates[best],
        f"{our_rate:.2f} against {rates[best]:.2f} ({device}, batches of {best}), on {IMAGES} JPEGs of 640 x 480 in "
        f"float32; least cosine between the two {np.sum(first * second, axis=1).min():.6f}",
        at_least=1,
    )


if __name__ == "__main__":
    main()
