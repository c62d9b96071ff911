"""Rows that are nearly copies of each other, as the shots of one person are, in time that grows as the rows do."""

import numpy as np
from jaxtyping import Float, Int

from wring_jax.audit.inputs.labelled import Labelled
from wring_jax.audit.splits import Clusters

# A near copy is at under a sixth of the distance to the 50th neighbour. In few dimensions that is usual.
_NEARER, _FAR_NEIGHBOUR, _LEAST_DIMENSIONS = 6, 50, 16
# That neighbour may be a copy too. So a thirtieth of the distance to the row an eighth of the way down counts as well.
_FAR_NEARER, _FAR_SHARE = 30, 1 / 8
# A gap's variance grows by the mean number of copies that a row has, so they are looked for only if that is not small.
_SAMPLE, _LEAST_MEAN = 48, 1 / 3
_ROUNDING = 1e-5
_TREES, _LEAF, _SKETCH, _LEAVES_AT_ONCE = 12, 128, 64, 64


def _radius(labelled: Labelled, clusters: Clusters | None) -> float:
    """The cosine distance within which rows are near copies, or 0 if a sample shows few outside their clusters."""
    gallery, scales = map(np.asarray, labelled.rows)
    if gallery.shape[1] < _LEAST_DIMENSIONS or len(gallery) < 4 * _FAR_NEIGHBOUR:
        return 0.0
    sample, radii, copies = np.sort(np.random.default_rng(0).choice(len(gallery), _SAMPLE, replace=False)), [], 0
    for rows in np.array_split(sample, 1 + len(gallery) // 250_000):
        for row, scores in zip(rows, np.asarray(labelled.scores(gallery[rows] * scales[rows, None])).T, strict=True):
            others = np.delete(scores, row) if clusters is None else scores[clusters != clusters[row]]
            if len(others) > _FAR_NEIGHBOUR:
                far = max(int(_FAR_SHARE * len(others)), _FAR_NEIGHBOUR)
                distances = np.sort(1 - np.partition(others, -far)[-far:])
                radii.append(max(distances[_FAR_NEIGHBOUR - 1] / _NEARER, distances[-1] / _FAR_NEARER))
                copies += np.sum(distances < radii[-1])
    return max(float(np.median(radii)), _ROUNDING) if copies >= _LEAST_MEAN * _SAMPLE else 0.0


def _leaves(sketch: Float[np.ndarray, "rows few"], generator: np.random.Generator) -> Int[np.ndarray, "leaves size"]:
    """Halve the rows along random directions until few are left together. Some stand twice, to fill the leaves."""
    depth = int(np.ceil(np.log2(max(len(sketch) / _LEAF, 1))))
    nodes = np.resize(np.arange(len(sketch)), (1, -(-len(sketch) // 2**depth) * 2**depth))
    for along in generator.normal(size=(depth, sketch.shape[1])).astype(np.float32) @ sketch.T:
        halves = np.argpartition(along[nodes], nodes.shape[1] // 2, axis=1)
        nodes = np.take_along_axis(nodes, halves, axis=1).reshape(2 * len(nodes), -1)
    return nodes


def near_copies(labelled: Labelled, clusters: Clusters | None) -> Int[np.ndarray, "2 pairs"]:
    """Pairs of near copies, from the leaves of random projection trees. A pair near the radius may be missed."""
    pairs = [np.zeros((2, 0), int)]
    if radius := _radius(labelled, clusters):
        (gallery, scales), generator = map(np.asarray, labelled.rows), np.random.default_rng(0)
        sketch = np.asarray(labelled.scores(generator.normal(size=(_SKETCH, gallery.shape[1])).astype(np.float32)))
        for leaves in (_leaves(sketch, generator) for _ in range(_TREES)):
            for some in np.array_split(leaves, -(-len(leaves) // _LEAVES_AT_ONCE)):
                rows = gallery[some] * scales[some][..., None]
                # A row is joined to the first that is near it, which may be itself.
                firsts = np.take_along_axis(some, np.argmax(rows @ rows.swapaxes(1, 2) > 1 - radius, axis=2), axis=1)
                pairs.append(np.stack([some, firsts])[:, some != firsts])
    return np.concatenate(pairs, axis=1)
