"""The demo's pictures: cartoon characters that are drawn from their row number alone."""

import colorsys
import math
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

SHAPES = ("circle", "star", "triangle")
COLOURS = ("blue", "red", "yellow")
BACKGROUNDS = ("dark", "light")
EXPRESSIONS = ("frowning", "smiling", "surprised")

_HUES = {"blue": 0.59, "red": 0.99, "yellow": 0.135}
_SIDE = 672  # three times the final size, to smooth the edges
_LEAN = 0.2  # how often a label follows the one before it, which correlates the concepts mildly
_INK = (25, 25, 30)


class Character(NamedTuple):
    shape: str
    colour: str
    background: str
    expression: str


def _pick(random: Random, options: tuple[str, ...]) -> str:
    return options[int(random.random() * len(options))]  # only `random()` is the same in every Python


def character(row: int) -> Character:
    random = Random(f"labels {row}")
    shape = _pick(random, SHAPES)
    colour = {"circle": "blue", "star": "yellow", "triangle": "red"}[shape]
    colour = colour if random.random() < _LEAN else _pick(random, COLOURS)
    background = "dark" if colour == "yellow" else "light"
    background = background if random.random() < _LEAN else _pick(random, BACKGROUNDS)
    return Character(shape, colour, background, _pick(random, EXPRESSIONS))


def draw(row: int) -> Image.Image:
    """The 224 × 224 picture of `character(row)`. Its size, place, tilt, shade and extras vary, unlabelled."""
    labels, random = character(row), Random(f"drawing {row}")
    image = _background(labels.background, random)
    fill = _rgb(_HUES[labels.colour] + random.uniform(-0.02, 0.02), random.uniform(0.6, 0.95), random.uniform(0.8, 1))
    figure = _figure(labels, fill, random).rotate(random.uniform(-22, 22), Image.Resampling.BILINEAR)
    side = int(_SIDE * random.uniform(0.65, 1.0))
    figure = figure.resize((side, side), Image.Resampling.BILINEAR)
    image.paste(figure, (int(random.random() * (_SIDE - side)), int(random.random() * (_SIDE - side))), figure)
    return image.reduce(3)


def _rgb(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _background(tone: str, random: Random) -> Image.Image:
    value = random.uniform(0.08, 0.2) if tone == "dark" else random.uniform(0.9, 1)
    hue, saturation = random.random(), random.uniform(0, 0.08)
    image = Image.new("RGB", (_SIDE, _SIDE), _rgb(hue, saturation, value))
    pen, second = ImageDraw.Draw(image), _rgb(hue, saturation, value + (0.1 if tone == "dark" else -0.1))
    pattern, step = _pick(random, ("plain", "stripes", "dots", "checks", "floor")), int(random.uniform(56, 112))
    if pattern == "floor":
        pen.rectangle((0, _SIDE - 2 * step, _SIDE, _SIDE), second)
    for x in range(0, _SIDE, step):
        for y in range(0, _SIDE, step):
            if pattern == "dots":
                pen.circle((x + step / 2, y + step / 2), step / 6, second)
            elif {"stripes": x, "checks": x + y}.get(pattern, 0) // step % 2:
                pen.rectangle((x, y, x + step, y + step), second)
    return image


def _figure(labels: Character, fill: tuple[int, ...], random: Random) -> Image.Image:
    figure = Image.new("RGBA", (_SIDE, _SIDE))
    pen, middle = ImageDraw.Draw(figure), _SIDE / 2
    radii = {"circle": [215] * 90, "star": [285, 150] * 5, "triangle": [300] * 3}[labels.shape]
    if random.random() < 0.4:  # legs
        for side in (-1, 1):
            pen.line([(middle + side * x, middle + y) for x, y in ((50, 90), (55, 290), (100, 290))], "grey", 16)
    angles = [2 * math.pi * corner / len(radii) for corner in range(len(radii))]
    pen.polygon(
        [(middle + r * math.sin(a), middle - r * math.cos(a)) for r, a in zip(radii, angles, strict=True)], fill
    )
    if random.random() < 0.25:  # a hat
        brim = middle - min(radii[0], 225) + 25
        pen.rectangle((middle - 55, brim - 105, middle + 55, brim), "grey")
        pen.rectangle((middle - 100, brim - 12, middle + 100, brim + 12), "grey")
    _face(pen, labels.expression, random)
    return figure


def _face(pen: ImageDraw.ImageDraw, expression: str, random: Random) -> None:
    middle, eye, glasses = _SIDE / 2, random.uniform(24, 36), random.random() < 0.25
    for side in (-1, 1):
        centre = (middle + 52 * side, middle - 35)
        pen.circle(centre, eye, "white")
        pen.circle(centre, eye / 2, _INK)
        if glasses:
            pen.circle(centre, 53, outline=_INK, width=9)
        if expression == "frowning":
            pen.line((middle + 18 * side, middle - 68, middle + 85 * side, middle - 95), _INK, 12)
    if expression == "smiling":
        pen.arc((middle - 70, middle - 15, middle + 70, middle + 95), 15, 165, _INK, 14)
    elif expression == "frowning":
        pen.arc((middle - 60, middle + 50, middle + 60, middle + 140), 200, 340, _INK, 14)
    else:
        pen.ellipse((middle - 26, middle + 35, middle + 26, middle + 105), _INK)
