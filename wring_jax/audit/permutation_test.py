"""The gap that chance alone gives: the lists stay fixed, and the labels are shuffled among the target side's clusters.

The labels are put in one random order and the clusters in another, and shuffle s pairs them at an offset of s. Each is
then a uniform permutation, and a row's labels under all shuffles lie side by side in memory.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from wring_jax.audit.splits import Clusters
from wring_jax.data.concepts import Concept
from wring_jax.metrics.retrieval import largest_gap
from wring_jax.programs import run_compiled

# The shuffles are shared among the first few replicates.
SHUFFLES, SHUFFLED_REPLICATES = 400, 4


class Shuffled(NamedTuple):
    """Under shuffle s, row i has the label `labels[starts[i] + s]`."""

    labels: Int[np.ndarray, " entries"]
    starts: Int[np.ndarray, " rows"]
    expected: Float[np.ndarray, "shuffles groups"]


def _labels_by_cluster(
    codes: Int[np.ndarray, " some"], clusters: Int[np.ndarray, " some"]
) -> tuple[Int[np.ndarray, "places clusters"], Int[np.ndarray, " some"]]:
    """The labels that each cluster hands on, and the place whose label each row takes.

    Where labels differ within clusters, the j-th row of one takes the label of the j-th of another, which starts over
    if it has fewer.
    """
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    firsts, place = np.cumsum(sizes) - sizes, np.empty_like(order)
    place[order] = np.arange(len(order)) - np.repeat(firsts, sizes)
    mixed = np.any(codes[order[firsts]][clusters] != codes)
    places = min(sizes.max(), 16 * len(codes) // len(sizes)) if mixed else 1
    return codes[order[firsts + np.arange(places)[:, None] % sizes]], place % places


def shuffled(
    concept: Concept, counts: UInt8[np.ndarray, " rows"], clusters: Clusters | None, shuffles: int, seed: list[int]
) -> Shuffled:
    """Rows with no label keep none. Under a target, each cluster draws a label from the target's shares."""
    groups = len(concept.groups)
    generator, rows = np.random.default_rng(seed), np.flatnonzero((counts > 0) & (concept.codes >= 0))
    if clusters is None or not len(rows):
        cluster, labels, place = np.arange(len(rows)), concept.codes[rows][None], np.zeros(len(rows), int)
    else:
        cluster = np.unique(clusters[rows], return_inverse=True)[1]
        labels, place = _labels_by_cluster(concept.codes[rows], cluster)
    units = labels.shape[1]
    # Offsets would give few clusters the same pairing again and again, so those get permutations of their own.
    few = units < 10 * shuffles
    if few:
        order = generator.permuted(np.tile(np.arange(units)[:, None], shuffles), axis=0).ravel()
    else:
        order = np.resize(generator.permutation(units), units + shuffles)
    starts = np.arange(units) * shuffles if few else generator.permutation(units)
    labels, starts = labels[:, order].ravel(), place * len(order) + starts[cluster]
    if concept.goal is not None:
        drawn = generator.choice(groups, len(order), p=concept.goal / concept.goal.sum(dtype=float))
        labels, expected = np.resize(drawn, len(labels)), np.broadcast_to(concept.goal, (shuffles, groups))
    else:
        weights = np.bincount(starts, counts[rows], max(len(labels) - shuffles + 1, 1)).astype(np.float32)
        if few:
            cells = sliding_window_view(np.append(labels, np.zeros(shuffles, labels.dtype)), shuffles)[starts].T
            totals = np.stack([np.bincount(each, counts[rows], groups) for each in cells])
        else:
            totals = np.stack([np.correlate(np.float32(labels == g), weights) for g in range(groups)], axis=1)
        expected = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1)

    # Padding to a power of two keeps the compiled shapes few, and gives unlabelled rows somewhere to start.
    padded = np.full(1 << (len(labels) + shuffles).bit_length(), -1, concept.codes.dtype)
    padded[: len(labels)], every_start = labels, np.full(len(counts), len(labels), np.int32)
    every_start[rows] = starts
    return Shuffled(padded, every_start, expected)


def _counts(
    starts: Int[Array, "k lists"], labels: Array, shuffles: int, groups: int
) -> Int[Array, "groups lists shuffles"]:
    names = jnp.arange(groups, dtype=labels.dtype)[:, None, None]
    counter = jnp.int16 if len(starts) < 2**15 else jnp.int32

    def add(counts: Array, rank: Array) -> tuple[Array, None]:
        codes = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(labels, start, shuffles))(rank)
        return counts + (codes[None] == names).astype(counter), None

    return jax.lax.scan(add, jnp.zeros((groups, starts.shape[1], shuffles), counter), starts)[0]


def shuffled_gaps(lists: Int[np.ndarray, "lists k"], labels: Shuffled) -> Float[np.ndarray, "lists shuffles"]:
    """Each list's `dp` under each shuffle. One shuffle serves all lists, which keeps their correlation."""
    shuffles, groups = labels.expected.shape
    counts = np.asarray(run_compiled(_counts, labels.starts[lists.T], labels.labels, shuffles=shuffles, groups=groups))
    with np.errstate(invalid="ignore"):  # a list may have no label
        return largest_gap(np.moveaxis(counts, 0, -1), labels.expected)
