"""Stepping through the frames of a word method."""

from functools import partial
from typing import NamedTuple

import numpy as np
from bokeh.events import Tap
from bokeh.models import Checkbox

from wring_jax.explorer.controls import box, button, fragments, panel, set_html
from wring_jax.explorer.scatter import LabelledScatter, Mark
from wring_jax.explorer.view import View
from wring_jax.explorer.word_runs import WordResults
from wring_jax.explorer.words_state import WordsState
from wring_jax.report import style
from wring_jax.words import Frame

_TOGGLES = {"labels": "Labels", "directions": "Directions", "evaluated": "Evaluation words"}
_MOVES = {"First": -np.inf, "Back": -1, "Next": 1, "Last": np.inf}


class _GroupStyle(NamedTuple):
    title: str
    color: str
    marker: str
    symbol: str


_GROUPS = {
    "first": _GroupStyle("first seeds", style.BLUE, "circle", "●"),
    "second": _GroupStyle("second seeds", style.VERMILION, "square", "■"),
    "other": _GroupStyle("other concept", style.PURPLE, "inverted_triangle", "▼"),
    "equalize": _GroupStyle("equalised", style.ORANGE, "inverted_triangle", "▼"),
    "evaluation": _GroupStyle("evaluation", style.GREEN, "diamond", "◆"),
}


class FramePlayer:
    def __init__(self, view: View[WordsState, WordResults]) -> None:
        self._view = view
        self._caption, self._key, crowded = panel("caption"), panel("legend"), panel("crowded")
        self._scatter = LabelledScatter("frame", 420, 700, lambda count: set_html(crowded, fragments.unlabelled(count)))
        self._scatter.plot.on_event(Tap, self._tapped)
        toggles = [view.field(name, Checkbox(label=label)).widget for name, label in _TOGGLES.items()]
        for toggle in toggles:
            toggle.sizing_mode = None
        moves = [button(label, partial(view.when_drawn, partial(self._move, by))) for label, by in _MOVES.items()]
        self.layout = box("stack", box("row", *moves, *toggles), self._caption, self._scatter.plot, self._key, crowded)

    def draw(self, state: WordsState, results: WordResults) -> None:
        frames, self.layout.visible = results.frames, bool(results.frames)
        if not frames:
            return
        place = min(state.step, len(frames) - 1)
        frame, same_camera = frames[place], _frames_with_camera(frames, place)
        points = np.concatenate([group for each in same_camera for group in each.points.values()])
        # An arrow shows a direction only, so it is drawn at the words' scale.
        reach = 0.7 * np.linalg.norm(points, axis=1).max()
        tips = [reach * tip for each in same_camera for tip in each.arrows.values()]
        marks = [
            Mark(word, point, _GROUPS[group].color, _GROUPS[group].marker)
            for group, words in results.words.items()
            if group != "evaluation" or state.evaluated
            for word, point in zip(words, frame.points[group], strict=True)
        ]
        if state.directions:
            marks += [Mark(f"[{name}]", reach * tip, style.BLACK, "arrow") for name, tip in frame.arrows.items()]
        self._scatter.show(marks, np.vstack([points, *tips, np.zeros(2)]) if tips else points, state.labels)
        set_html(self._caption, fragments.caption(place + 1, len(frames), frame.caption))
        legend = fragments.key([_GROUPS[group] for group in results.words])
        set_html(self._key, legend + fragments.variance(results.variance))

    def _move(self, by: float, results: WordResults) -> None:
        state, last = self._view.state, max(len(results.frames) - 1, 0)
        self._view.set_state(state.replace(step=int(np.clip(min(state.step, last) + by, 0, last))))

    def _tapped(self, tap: Tap) -> None:
        if word := self._scatter.name_at(tap.x, tap.y):
            self._view.set_state(self._view.state.replace(word=word))


def _frames_with_camera(frames: tuple[Frame, ...], place: int) -> tuple[Frame, ...]:
    """The run of frames that share a camera with the one at `place`. They get the same axis limits."""
    start, end = place, place + 1
    while not frames[start].camera_only:
        start -= 1
    while end < len(frames) and not frames[end].camera_only:
        end += 1
    return frames[start:end]
