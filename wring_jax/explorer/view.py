"""What the three views share: a control changes the state, a thread computes, and the page is drawn from both."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from bokeh.document import Document
from bokeh.models import CustomJS

from wring_jax.explorer.controls import ASSETS, Field, box, button, fragments, panel, write
from wring_jax.explorer.jobs import Job, Message, Refused, Superseded
from wring_jax.explorer.state import State

S = TypeVar("S", bound=State)
R = TypeVar("R")

_SAVE = (ASSETS / "save.js").read_text(encoding="utf-8")
_PATIENCE = 0.3  # seconds before work counts as slow


class View(Generic[S, R]):
    """A subclass lays out its controls, and gives `compute`, `draw_controls` and `draw`.

    `moved` hears of each new state. Only `compute` and the makers of downloads run off the event loop.
    """

    layout: Any

    def __init__(self, document: Document, state: S, moved: Callable[[], object]) -> None:
        self.state, self._document, self._moved = state, document, moved
        self._fields: dict[str, Field] = {}
        self._job: Job | None = None  # the newest, until it is drawn
        self._result: R | None = None
        self._waiting: list[Callable[[R], object]] = []
        # A fit cannot be stopped once begun, so there is room for one more beside it.
        self._turns, self._unfinished = threading.Semaphore(2), 0
        self._status, self._results = panel("status"), box("output")
        self._results.visible = False
        self._saves = itertools.count()
        self._status.js_on_change("tags", CustomJS(code=_SAVE))

    def compute(self, state: S, job: Job) -> R:
        raise NotImplementedError

    def draw_controls(self, state: S) -> None:
        """Whatever follows from the state alone, beyond the values of its fields."""

    def draw(self, state: S, result: R) -> None:
        raise NotImplementedError

    def field(self, name: str, widget: Any, change: Callable[[Any], S] | None = None) -> Field:
        """A control for the state's field `name`. `change` gives the new state, where more than that field changes."""
        self._fields[name] = field = Field(name, widget)

        def changed(attr: str, old: Any, new: Any) -> None:
            if new != getattr(self.state, name):
                self.go(change(new) if change else self.state.but(**{name: new}))

        if field.attribute:
            widget.on_change(field.attribute, changed)
        return field

    def arrange(self, controls: list[Any], results: list[Any]) -> None:
        self._results.children = results
        # Bokeh cannot hide a grid, so the page hides the box around it.
        self.layout = box("", box("view", box("controls", *controls), box("main", self._status, self._results)))
        self.go(self.state)

    def go(self, state: S) -> None:
        self.state = state
        self.draw_controls(state)
        for name, field in self._fields.items():
            if field.attribute:
                setattr(field.widget, field.attribute, getattr(state, name))
        self._moved()
        self._job = job = Job(lambda: self._job is job)
        # While earlier work is running, wait to see whether this choice is itself only a step to another.
        delay, self._unfinished = _PATIENCE * bool(self._unfinished), self._unfinished + 1

        def work() -> R:
            time.sleep(delay)
            job.begin("Waiting for an earlier choice to finish")
            with self._turns:
                job.begin("Working")
                return self.compute(state, job)

        self._start(job, work, partial(self._finish, job))
        self._watch(job, _PATIENCE)

    def when_drawn(self, action: Callable[[R], object]) -> None:
        """Act on the current state's result, once there is one."""
        if self._job:
            self._waiting.append(action)
        elif self._result is not None:
            action(self._result)

    def download(self, label: str, name: str, make: Callable[[R], str]) -> Any:
        """A button that saves a file. Its progress is shown beside the field "export"."""

        def save(result: R) -> None:
            field, job = self._fields["export"], Job()
            field.say(Message(f"Preparing {name}…"), working=True)

            def work() -> str:
                with job.about("export"):
                    return make(result)

            def send(text: str | None) -> None:
                if text is not None:
                    self._status.tags = [next(self._saves), name, text]
                field.say(next(iter(job.messages.values()), Message(f"Sent {name} to the browser's downloads.")))

            self._start(job, work, send)

        return button(label, lambda: self.when_drawn(save))

    def _start(self, job: Job, work: Callable[[], Any], finish: Callable[[Any], None]) -> None:
        def run() -> None:
            result = None
            try:
                result = work()
            except (Refused, Superseded):
                pass
            except Exception as error:
                logging.getLogger(__name__).exception("The explorer failed")
                job.messages[""] = Message(f"This failed unexpectedly ({error!r}). The terminal has more.", True)
            if self._document.session_context:  # the tab is still open
                self._document.add_next_tick_callback(lambda: finish(result))

        threading.Thread(target=run, daemon=True).start()

    def _watch(self, job: Job, seconds: float) -> None:
        def show_progress() -> None:
            if job is self._job:
                write(self._status, fragments.progress(job.doing, time.monotonic() - job.started))
                self._results.css_classes = ["output", "stale"]
                self._watch(job, 1)

        self._document.add_timeout_callback(show_progress, int(1000 * seconds))

    def _finish(self, job: Job, result: R | None) -> None:
        self._unfinished -= 1
        if job is not self._job:
            return
        self._job, self._result, waiting, self._waiting = None, result, self._waiting, []
        for name, field in self._fields.items():
            field.say(job.messages.get(name))
        write(self._status, fragments.problems([text for text, problem in job.messages.values() if problem]))
        if result is not None:
            self.draw(self.state, result)
        self._results.update(css_classes=["output"], visible=result is not None)
        for action in waiting:
            self.when_drawn(action)
