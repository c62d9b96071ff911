"""RoboShot (Adila et al. 2024)."""

from dataclasses import dataclass

from jaxtyping import Array, Float

from wring_jax.kernels.subspace import contrasts, orthonormalise, remove
from wring_jax.kernels.vectors import unit
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence


@dataclass(frozen=True)
class RoboShot(Method):
    """Removes from the images what separates the groups' prompts, and doubles what separates the classes.

    The harmful directions are the orthonormalised differences of prompts that differ only in the group. The helpful
    ones come likewise from `Evidence.class_prompts`, if there are any. The classes' own vectors would not serve:
    doubling their differences changes no prediction. Edited images have unit length.
    """

    def fit(self, evidence: Evidence) -> State:
        state = {"harmful": _paired(evidence.prompts, evidence.sizes)}
        if (helpful := evidence.class_prompts) is not None:
            state["helpful"] = _paired(helpful, helpful.shape[1:2])
        return state

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Array:
        return queries

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        # The authors rescale after each direction. Every step is linear, so rescaling once gives the same result.
        images = remove(images, state["harmful"])
        return unit(2 * images - remove(images, state["helpful"]) if "helpful" in state else images)


def _paired(prompts: Float[Array, "prompts groups dim"], sizes: tuple[int, ...]) -> Float[Array, "pairs dim"]:
    return orthonormalise(unit(contrasts(prompts, sizes).reshape(-1, prompts.shape[-1])))
