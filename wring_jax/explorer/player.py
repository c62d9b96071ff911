"""Stepping through the frames of a word method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from bokeh.events import Tap
from bokeh.layouts import column, row
from bokeh.models import Checkbox

from wring_jax.explorer.controls import button, fragments, panel
from wring_jax.explorer.stage import Mark, Stage
from wring_jax.report import style
from wring_jax.words import Frame, Steps

_SIZE = (560, 440)


class _Group(NamedTuple):
    title: str
    color: str
    marker: str
    symbol: str


_GROUPS = {
    "first": _Group("first seeds", style.BLUE, "circle", "●"),
    "second": _Group("second seeds", style.VERMILION, "square", "■"),
    "other": _Group("other concept", style.PURPLE, "inverted_triangle", "▼"),
    "equalize": _Group("equalised", style.ORANGE, "inverted_triangle", "▼"),
    "evaluation": _Group("evaluation", style.GREEN, "diamond", "◆"),
}


class Player:
    """`pick` hears of the word nearest to a click."""

    def __init__(self, pick: Callable[[str], object]) -> None:
        self._steps: Steps | None = None
        self._place, self._pick = 0, pick
        self._words: list[Mark] = []
        self._stage = Stage("frame", _SIZE, milliseconds=700)
        self._stage.plot.on_event(Tap, self._tapped)
        self._caption, self._key = panel("caption", _SIZE[0] + 40, height=44), panel("legend", _SIZE[0] + 40)
        self._toggles = {
            name: Checkbox(label=name, active=True) for name in ("Labels", "Directions", "Evaluation words")
        }
        for toggle in self._toggles.values():
            toggle.align = "center"
            toggle.on_change("active", lambda attr, old, new: self._move(0))
        moves = {"First": -np.inf, "Back": -1, "Next": 1, "Last": np.inf}
        buttons = [button(label, lambda by=by: self._move(by)) for label, by in moves.items()]  # type: ignore[misc]
        self.layout = column(row(*buttons, *self._toggles.values()), self._caption, self._stage.plot, self._key)

    def load(self, steps: Steps, keep_place: bool = False) -> None:
        self._steps, self._place = steps, self._place if keep_place else 0
        self._key.text = str(fragments.key([_GROUPS[group] for group in steps.words]))
        self._move(0)

    def _move(self, by: float) -> None:
        if self._steps is None:
            return
        frames = self._steps.frames
        self._place = int(np.clip(self._place + by, 0, len(frames) - 1))
        frame, view = frames[self._place], _same_view(frames, self._place)
        points = np.concatenate([group for each in view for group in each.points.values()])
        # An arrow shows a direction only, so it is drawn at the words' scale.
        reach = 0.7 * np.linalg.norm(points, axis=1).max()
        tips = [reach * tip for each in view for tip in each.arrows.values()]
        self._words = [
            Mark(word, point, _GROUPS[group].color, _GROUPS[group].marker)
            for group, words in self._steps.words.items()
            if group != "evaluation" or self._toggles["Evaluation words"].active
            for word, point in zip(words, frame.points[group], strict=True)
        ]
        arrows = [Mark(f"[{name}]", reach * tip, style.BLACK, "arrow") for name, tip in frame.arrows.items()]
        marks = self._words + arrows * self._toggles["Directions"].active
        within = np.vstack([points, *tips, *[np.zeros(2)] * bool(tips)])
        unlabelled = self._stage.show(marks, within, self._toggles["Labels"].active)
        self._caption.text = str(fragments.caption(self._place + 1, len(frames), frame.caption, unlabelled))

    def _tapped(self, tap: Tap) -> None:
        if self._words:
            self._pick(min(self._words, key=lambda mark: np.hypot(*(mark.point - (tap.x, tap.y)))).name)


def _same_view(frames: tuple[Frame, ...], place: int) -> tuple[Frame, ...]:
    """The frames that share this one's camera. They share its axes too, so that words are seen to move."""
    start, end = place, place + 1
    while not frames[start].camera_only:
        start -= 1
    while end < len(frames) and not frames[end].camera_only:
        end += 1
    return frames[start:end]
