"""Stepping through the frames of a word method."""

from functools import partial
from typing import NamedTuple

import numpy as np
from bokeh.events import Tap
from bokeh.models import Checkbox

from wring_jax.explorer.controls import box, button, fragments, panel, write
from wring_jax.explorer.stage import Mark, Stage
from wring_jax.explorer.view import View
from wring_jax.explorer.vocabulary import Outcome
from wring_jax.explorer.words_state import WordsState
from wring_jax.report import style
from wring_jax.words import Frame

_TOGGLES = {"labels": "Labels", "directions": "Directions", "evaluated": "Evaluation words"}
_MOVES = {"First": -np.inf, "Back": -1, "Next": 1, "Last": np.inf}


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
    def __init__(self, view: View[WordsState, Outcome]) -> None:
        self._view = view
        self._words: list[Mark] = []
        self._caption, self._key, crowded = panel("caption"), panel("legend"), panel("crowded")
        self._stage = Stage("frame", 420, 700, lambda count: write(crowded, fragments.unlabelled(count)))
        self._stage.plot.on_event(Tap, self._tapped)
        toggles = [view.field(name, Checkbox(label=label)).widget for name, label in _TOGGLES.items()]
        for toggle in toggles:
            toggle.sizing_mode = None
        moves = [button(label, partial(view.when_drawn, partial(self._move, by))) for label, by in _MOVES.items()]
        self.layout = box("stack", box("row", *moves, *toggles), self._caption, self._stage.plot, self._key, crowded)

    def draw(self, state: WordsState, outcome: Outcome) -> None:
        frames, self.layout.visible = outcome.frames, bool(outcome.frames)
        if not frames:
            return
        place = min(state.step, len(frames) - 1)
        frame, view = frames[place], _same_view(frames, place)
        points = np.concatenate([group for each in view for group in each.points.values()])
        # An arrow shows a direction only, so it is drawn at the words' scale.
        reach = 0.7 * np.linalg.norm(points, axis=1).max()
        tips = [reach * tip for each in view for tip in each.arrows.values()]
        self._words = [
            Mark(word, point, _GROUPS[group].color, _GROUPS[group].marker)
            for group, words in outcome.words.items()
            if group != "evaluation" or state.evaluated
            for word, point in zip(words, frame.points[group], strict=True)
        ]
        arrows = [Mark(f"[{name}]", reach * tip, style.BLACK, "arrow") for name, tip in frame.arrows.items()]
        within = np.vstack([points, *tips, *[np.zeros(2)] * bool(tips)])
        self._stage.show(self._words + arrows * state.directions, within, state.labels)
        write(self._caption, fragments.caption(place + 1, len(frames), frame.caption))
        write(
            self._key, fragments.key([_GROUPS[group] for group in outcome.words]) + fragments.variance(outcome.variance)
        )

    def _move(self, by: float, outcome: Outcome) -> None:
        state, last = self._view.state, max(len(outcome.frames) - 1, 0)
        self._view.go(state.but(step=int(np.clip(min(state.step, last) + by, 0, last))))

    def _tapped(self, tap: Tap) -> None:
        if self._words:
            nearest = min(self._words, key=lambda mark: np.hypot(*(mark.point - (tap.x, tap.y))))
            self._view.go(self._view.state.but(word=nearest.name))


def _same_view(frames: tuple[Frame, ...], place: int) -> tuple[Frame, ...]:
    """The frames that share this one's camera. They share its axes too, so that words are seen to move."""
    start, end = place, place + 1
    while not frames[start].camera_only:
        start -= 1
    while end < len(frames) and not frames[end].camera_only:
        end += 1
    return frames[start:end]
