"""FairerCLIP (Dehdashtian et al. 2024): a kernel encoder for images and one for text, trained for one task."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from wring_jax.errors import InputError
from wring_jax.kernels.dependence import Target, alignment, centred, narrow, top_solutions
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.kernels.fourier import fourier_features, median_width
from wring_jax.kernels.vectors import matmul, unit
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import spans

_UNLABELLED_ROUNDS = 3
_MOST_FEATURES = 20_000
_ROWS_AT_ONCE = 8192


class _Encoder(NamedTuple):
    """x ↦ φ(x)·`axes` − `offset`."""

    axes: Float[Array, "features outputs"]
    offset: Float[Array, " outputs"]

    def __call__(self, features: Float[Array, "rows features"]) -> Float[Array, "rows outputs"]:
        return matmul(features, self.axes) - self.offset[None]

    def rotated(self, rotation: Float[Array, "outputs outputs"]) -> "_Encoder":
        return _Encoder(matmul(self.axes, rotation), matmul(self.offset, rotation))


@dataclass(frozen=True)
class FairerCLIP(Method):
    """Trains small encoders of images and text whose outputs depend on the class and not on the group.

    Each is √n φ(x)U, where φ is `features` random Fourier features. U holds the top (classes − 1) solutions of
    Bu = λCu, with B = B_Y + τ_z/(1 − τ_z) B_Z − τ/(1 − τ) B_S and C = Φ_cᵀΦ_c + nγI.
    The defaults are the authors' for CelebA.
    With `labels` false, classes and groups are zero-shot guesses, and the classes are guessed anew for three rounds.
    With `guess_groups`, the groups are guessed even where the classes are labelled, as the authors do.
    Outputs are centred, scaled to unit length and padded with zeros to the embeddings' width.
    """

    labels: bool = True
    features: int = 4000
    tau: float = 0.7
    tau_z: float = 0.3
    gamma: float = 3e-5
    text_tau: float = 0.1
    text_tau_z: float = 0.1
    text_gamma: float = 3e-4
    guess_groups: bool = False

    authors = "guess_groups=true"
    edits_images = True

    def fit(self, evidence: Evidence) -> State:
        rows, weights, members = evidence.reference
        prompts, count = evidence.classes, len(evidence.classes)
        if count > prompts.shape[1]:
            raise InputError(f"fairerclip needs no more classes ({count}) than dimensions. Merge some classes.")
        classes = members[:, -count:] if self.labels else _nearest(rows, prompts)
        groups = members[:, : sum(evidence.sizes)]
        if self.guess_groups or not self.labels:
            names = unit(evidence.prompts.mean(axis=0))
            groups = jnp.concatenate([_nearest(rows, names[span]) for span in spans(evidence.sizes)], axis=1)
        weights = jnp.where(groups.sum(axis=1) == len(evidence.sizes), weights, 0)

        image_key, text_key, width_key, round_key = jax.random.split(evidence.key, 4)
        image_width = median_width(width_key, rows, weights)
        text_width = median_width(width_key, prompts, jnp.ones_like(prompts[:, 0]))
        images = fourier_features(image_key, rows, image_width, self.features)
        texts = fourier_features(text_key, prompts, text_width, self.features)

        def one_round(classes: Array, key: PRNGKeyArray) -> tuple[Array, tuple[_Encoder, _Encoder, Array]]:
            sample_key, key = jax.random.split(key)
            balanced = _equal_classes(sample_key, classes, weights)
            image, text = self._alternate(key, images, texts, classes, groups, balanced)
            return _nearest(image(images), unit(text(texts))), (image, text, balanced.sum() == 0)

        rounds = jax.random.split(round_key, 1 if self.labels else _UNLABELLED_ROUNDS)
        image, text, empty = jax.lax.scan(one_round, classes, rounds)[1]
        state = {"flags": flag_if(empty.any(), Flag.MISSING_GROUP)}
        for side, encoder, key, width in (
            ("image", image, image_key, image_width),
            ("text", text, text_key, text_width),
        ):
            # The key stands for W, which is a thousand times the size of all the rest.
            state |= {f"{side}_key": jax.random.key_data(key), f"{side}_width": width}
            state |= {f"{side}_axes": encoder.axes[-1], f"{side}_offset": encoder.offset[-1]}
        return state

    def _alternate(
        self,
        key: PRNGKeyArray,
        images: Float[Array, "rows features"],
        texts: Float[Array, "classes features"],
        classes: Float[Array, "rows classes"],
        groups: Float[Array, "rows groups"],
        weights: Float[Array, " rows"],
    ) -> tuple[_Encoder, _Encoder]:
        """Images without Z, then text, then images again. Rows of one class share a text, which keeps Z thin."""
        sizes, outputs = matmul(weights, classes), len(texts) - 1

        def by_class(target: Array) -> Array:
            return matmul(classes.T * weights[None], centred(target, weights)) / sizes[:, None]

        def z_features(encoded: Array, weights: Array) -> Array:
            width_key, feature_key = jax.random.split(key)
            return fourier_features(feature_key, encoded, median_width(width_key, encoded, weights), self.features)

        labelled: list[Target] = [(classes, 1.0), (groups, -_odds(self.tau))]
        first = _solve(images, weights, labelled, self.gamma, outputs)(images)

        targets: list[Target] = [(by_class(classes), 1.0), (by_class(groups), -_odds(self.text_tau))]
        targets.append((narrow(by_class(z_features(first, weights))), _odds(self.text_tau_z)))
        text = _solve(texts, sizes, targets, self.text_gamma, outputs)

        other = matmul(classes, narrow(centred(z_features(text(texts), sizes), sizes)))
        image = _solve(images, weights, [*labelled, (other, _odds(self.tau_z))], self.gamma, outputs)
        return image.rotated(alignment(image(images), matmul(classes, text(texts)), weights)), text

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return Edited(self._encode(state, "text", queries), jnp.broadcast_to(state["flags"], queries.shape[:1]))

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        def one(image: Array) -> Array:
            return self._encode(state, "image", image[None])[0]

        return jax.lax.map(one, images, batch_size=min(_ROWS_AT_ONCE, len(images)))

    def _encode(self, state: State, side: str, rows: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        key = jax.random.wrap_key_data(state[f"{side}_key"])
        features = fourier_features(key, unit(rows), state[f"{side}_width"], self.features)
        encoded = unit(_Encoder(state[f"{side}_axes"], state[f"{side}_offset"])(features))
        return jnp.pad(encoded, ((0, 0), (0, rows.shape[1] - encoded.shape[1])))

    def problem(self) -> str | None:
        if not all(0 <= tau < 1 for tau in (self.tau, self.tau_z, self.text_tau, self.text_tau_z)):
            return "each tau must be at least 0 and under 1"
        if min(self.gamma, self.text_gamma) <= 0:
            return "each gamma must be above 0"
        return None if 1 <= self.features <= _MOST_FEATURES else f"features must be from 1 to {_MOST_FEATURES:,}"


def _odds(tau: float) -> float:
    return tau / (1 - tau)


def _nearest(rows: Float[Array, "rows dim"], prompts: Float[Array, "prompts dim"]) -> Float[Array, "rows prompts"]:
    return jax.nn.one_hot(matmul(rows, prompts.T).argmax(axis=1), len(prompts), dtype=rows.dtype)


def _solve(features: Array, weights: Array, targets: list[Target], gamma: float, outputs: int) -> _Encoder:
    axes = jnp.sqrt(weights.sum()) * top_solutions(features, weights, targets, gamma, outputs)
    return _Encoder(axes, matmul(weights / weights.sum(), matmul(features, axes)))


def _equal_classes(
    key: PRNGKeyArray, classes: Float[Array, "rows classes"], weights: Float[Array, " rows"]
) -> Float[Array, " rows"]:
    """The weights of a random subsample in which every class has the size of the smallest."""
    order = jax.random.permutation(key, len(weights))
    drawn = (classes * weights[:, None])[order]
    room = drawn.sum(axis=0).min() - (jnp.cumsum(drawn, axis=0) - drawn)
    return jnp.zeros_like(weights).at[order].set(jnp.clip(room, 0, drawn).sum(axis=1))
