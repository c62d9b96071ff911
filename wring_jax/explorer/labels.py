"""Places for the labels of points, such that none covers another."""

import numpy as np
from jaxtyping import Float

# Pixels. The font is monospaced, so that a label's width is known without a browser.
FONT_SIZE, LETTER, LINE = 13, 7.9, 15
_MARK = 11
_TURNS = np.radians([0, 180, 45, 315, 135, 225, 90, 270, 22, 338, 158, 202])
_SIDES = np.stack([np.cos(_TURNS), np.sin(_TURNS)], axis=1)
_REACHES = 8 + 14 * np.arange(14)


def place_labels(
    points: Float[np.ndarray, "points 2"],
    texts: list[str],
    frame: tuple[int, int],
    avoid: Float[np.ndarray, "others 2"],
) -> Float[np.ndarray, "points 2"]:
    """Each label's centre: the nearest place in the frame that is clear of all points and labels, or else NaN."""
    centres, halves = [*points, *avoid], [np.full(2, _MARK / 2)] * (len(points) + len(avoid))
    placed = np.full((len(points), 2), np.nan)
    for row, (point, text) in enumerate(zip(points, texts, strict=True)):
        # A character outside Latin, Greek and Cyrillic may be twice as wide.
        half = np.array([LETTER * sum(1 + (letter > "\u10ff") for letter in text) + 4, LINE]) / 2
        options = (point + _SIDES * _REACHES[:, None, None] + np.sign(_SIDES.round(6)) * half).reshape(-1, 2)
        clashes = (np.abs(options[:, None] - np.array(centres)) < half + np.array(halves)).all(axis=2).any(axis=1)
        free = ~clashes & ((options >= half) & (options <= frame - half)).all(axis=1)
        if free.any():
            placed[row] = options[free.argmax()]
            centres.append(placed[row])
            halves.append(half)
    return placed
