"""The gap that chance alone gives: the lists stay fixed, and the labels are shuffled among the target side's clusters.

The labels are put in one random order and the clusters in another, and shuffle s pairs them at an offset of s. Each is
then a uniform permutation, and a row's labels under all shuffles lie side by side in memory.
"""

from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from wring_jax.audit.load import Data
from wring_jax.audit.run import Cases
from wring_jax.audit.splits import Clusters, Sides, Splits
from wring_jax.data.concepts import Concept
from wring_jax.data.store import Store
from wring_jax.devices import in_threads
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.metrics.retrieval import largest_gap
from wring_jax.programs import run_compiled
from wring_jax.ranking.select import width_for

# The shuffles are shared among the replicates whose lists are kept.
SHUFFLES = 400
_LEAST_WIDTH, _MOST_SETS, _THREADS = 256, 100, 2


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
    starts: Int[Array, "width lists"], k: Int[Array, ""], labels: Array, shuffles: int, groups: int
) -> Int[Array, "groups lists shuffles"]:
    names = jnp.arange(groups, dtype=labels.dtype)[:, None, None]
    counter = jnp.int16 if len(starts) < 2**15 else jnp.int32

    def add(rank: Array, counts: Array) -> Array:
        codes = jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(labels, start, shuffles))(starts[rank])
        return counts + (codes[None] == names).astype(counter)

    return jax.lax.fori_loop(jnp.int32(0), k, add, jnp.zeros((groups, starts.shape[1], shuffles), counter))


def shuffled_gaps(lists: Int[np.ndarray, "lists k"], labels: Shuffled) -> Float[np.ndarray, "lists shuffles"]:
    """Each list's `dp` under each shuffle. One shuffle serves all lists, which keeps their correlation."""
    (shuffles, groups), k = labels.expected.shape, lists.shape[1]
    starts = np.pad(labels.starts[lists.T], ((0, width_for(max(k, _LEAST_WIDTH)) - k), (0, 0)))
    counts = np.asarray(run_compiled(_counts, starts, np.int32(k), labels.labels, shuffles=shuffles, groups=groups))
    with np.errstate(invalid="ignore"):  # a list may have no label
        return largest_gap(np.moveaxis(counts, 0, -1), labels.expected)


class Null(NamedTuple):
    """The gaps under shuffled labels. The first axes are the debiasing, variant, depth and concept.

    Attributes:
        chance: Each query's mean.
        means: Each shuffle's mean over all the queries, and then over each set of them.
        largest: Each shuffle's largest of any query.
    """

    chance: Float[np.ndarray, "*series queries"]
    means: Float[np.ndarray, "*series sets shuffles"]
    largest: Float[np.ndarray, "*series shuffles"]


def shuffles(data: Data, splits: Splits, cases: Cases) -> Null:
    """Shuffle the labels under the lists that were kept. A query that a method trained on counts only for `largest`."""
    replicates, *series, _, queries = cases["lists"].shape
    size, sets = -(-SHUFFLES // replicates), query_sets(data.queries)[1]
    sums, counts = np.zeros((2, replicates, *series, len(data.measured), queries))
    means, largest = (np.zeros((*sums.shape[1:-1], *axis, replicates, size)) for axis in ([len(sets)], []))

    def of_replicate(numbered: tuple[int, Sides]) -> None:
        number, (_, target) = numbered
        flags, seed = cases["flags"][number], [data.settings.seed % 2**32, number, 1]
        # Where an edit failed, the user would see the baseline's list.
        lists = np.where(flags[..., None, :] & FATAL, cases["lists"][number, :, :1], cases["lists"][number])
        for place, concept in enumerate(data.measured):
            labels = shuffled(data.as_measured(concept), target, data.clusters, size, seed)
            for depth, k in enumerate(splits.depths):
                own, series_at = lists[:, :, depth, :k].swapaxes(2, 3), np.s_[:, :, depth, place]
                gaps = shuffled_gaps(own.reshape(-1, k), labels).reshape(*own.shape[:3], size)
                if data.asks_for_group is not None:
                    gaps[:, :, data.asks_for_group[place]] = np.nan
                largest[series_at][..., number, :] = np.fmax.reduce(gaps, axis=2)
                gaps[flags[:, :, depth] == Flag.TRAINING_QUERY] = np.nan
                is_defined, filled = ~np.isnan(gaps), np.nan_to_num(gaps)
                sums[number][series_at], counts[number][series_at] = filled.sum(axis=3), is_defined.sum(axis=3)
                of_sets = (np.einsum("sq,...qn->...sn", sets, each, dtype=float) for each in (filled, is_defined))
                means[series_at][..., number, :] = _ratio(*of_sets)

    list(in_threads(of_replicate, enumerate(islice(splits.sides(), replicates)), _THREADS))
    chance = _ratio(sums.sum(axis=0), counts.sum(axis=0))
    return Null(chance, *(each.reshape(*each.shape[:-2], -1) for each in (means, largest)))


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.where(counts > 0, counts, np.nan)


def query_sets(queries: Store) -> tuple[pd.Categorical, Bool[np.ndarray, "sets queries"]]:
    """Each query's set. And the queries that are tested together: all of them, and then each set if there are a few."""
    names = queries.labels["set"].fillna("all").astype(str) if "set" in queries.labels else ["all"] * len(queries)
    codes, sets = pd.factorize(np.asarray(names, object))
    tested = np.arange(-1, len(sets) if 1 < len(sets) <= _MOST_SETS else 0)[:, None]
    return pd.Categorical.from_codes(codes, sets), (tested < 0) | (tested == codes)
