"""What the three views share: a control changes the state, a thread computes, and the page is drawn from both."""

import itertools
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

from bokeh.document import Document
from bokeh.models import CustomJS
from pydantic import BaseModel, ConfigDict

from wring_jax.explorer.controls import ASSETS, Field, box, button, fragments, panel, set_html
from wring_jax.explorer.jobs import Job, JobFailed, Message, Superseded

S = TypeVar("S", bound="State")
R = TypeVar("R")

_SAVE = (ASSETS / "save.js").read_text(encoding="utf-8")
_SLOW_SECONDS = 0.3  # seconds before work counts as slow


class State(BaseModel):
    """All that decides what a view shows. It is kept in the page's address."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    always_in_address: ClassVar[tuple[str, ...]] = ()

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_address(self, initial: "State") -> dict[str, str]:
        """The fields that differ from those of the view's initial state, as text."""
        changed = {name for name, value in self if value != getattr(initial, name)}
        fields = self.model_dump(mode="json", include={*changed, *self.always_in_address})
        return {name: _text(value) for name, value in fields.items()}

    def from_address(self, address: Mapping[str, str]) -> tuple[Self, list[str]]:
        """This state with the address's fields, and the names of those that cannot be used."""
        state, unusable = self, []
        for name, text in address.items():
            try:
                value = json.loads(text) if isinstance(getattr(self, name, None), tuple) else text
                state = self.model_validate(dict(state) | {name: value})
            except ValueError:
                unusable.append(name)
        return state, unusable


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


class View(Generic[S, R]):
    """A subclass lays out its controls, and gives `compute`, `draw_controls` and `draw`.

    `on_change` is called after each new state. Only `compute` and the makers of downloads run off the event loop.
    """

    layout: Any

    def __init__(self, document: Document, state: S, on_change: Callable[[], object]) -> None:
        self.state, self._document, self._on_change = state, document, on_change
        self._fields: dict[str, Field] = {}
        self._job: Job | None = None  # the newest, until it is drawn
        self._result: R | None = None
        self._waiting: list[Callable[[R], object]] = []
        # A fit cannot be stopped once begun, so there is room for one more beside it.
        self._workers, self._unfinished = threading.Semaphore(2), 0
        self._status, self._output = panel("status"), box("output")
        self._output.visible = False
        self._saves = itertools.count()

    def compute(self, state: S, job: Job) -> R:
        raise NotImplementedError

    def draw_controls(self, state: S) -> None:
        """Update the parts of the controls that follow from the state, other than their values."""

    def draw(self, state: S, result: R) -> None:
        raise NotImplementedError

    def field(self, name: str, widget: Any, change: Callable[[Any], S] | None = None) -> Field:
        """A control for the state's field `name`. `change` gives the new state, where more than that field changes."""
        self._fields[name] = field = Field(name, widget)

        def changed(attr: str, old: Any, new: Any) -> None:
            if new != getattr(self.state, name):
                self.set_state(change(new) if change else self.state.replace(**{name: new}))

        if field.attribute:
            widget.on_change(field.attribute, changed)
        return field

    def arrange(self, fields: Iterable[Field], results: list[Any], *notes: Any) -> None:
        """Lay out the controls, with any notes under them, beside the results, and start the first job."""
        self._output.children = results
        controls = box("controls", *(field.layout for field in fields), *notes)
        # Bokeh cannot hide a grid, so the page hides the box around it.
        self.layout = box("", box("view", controls, box("main", self._status, self._output)))
        self.set_state(self.state)

    def set_state(self, state: S) -> None:
        self.state = state
        self.draw_controls(state)
        for name, field in self._fields.items():
            if field.attribute:
                setattr(field.widget, field.attribute, getattr(state, name))
        self._on_change()
        self._job = job = Job(lambda: self._job is job)
        # While earlier work is running, wait to see whether this choice is itself only a step to another.
        delay, self._unfinished = _SLOW_SECONDS * bool(self._unfinished), self._unfinished + 1

        def work() -> R:
            time.sleep(delay)
            job.begin("Waiting for an earlier choice to finish")
            with self._workers:
                job.begin("Working")
                return self.compute(state, job)

        self._run_in_thread(job, work, partial(self._finish, job))
        self._show_progress_after(job, _SLOW_SECONDS)

    def when_drawn(self, action: Callable[[R], object]) -> None:
        """Act on the current state's result, once there is one."""
        if self._job:
            self._waiting.append(action)
        elif self._result is not None:
            action(self._result)

    def save_buttons(self, *files: tuple[str, str, Callable[[R], str]]) -> Field:
        """A row of buttons that save files. Each is given as its label, the file's name and a maker of its text."""

        def save(name: str, make: Callable[[R], str], result: R) -> None:
            job = Job()
            field.show_message(Message(f"Preparing {name}…"), working=True)

            def work() -> str:
                with job.report_to("export"):
                    return make(result)

            def send(text: str | None) -> None:
                sent = Message(f"Sent {name} to the browser's downloads.")
                field.show_message(next(iter(job.messages.values()), sent))
                if text is not None:
                    field.message.tags = [next(self._saves), name, text]

            self._run_in_thread(job, work, send)

        buttons = [button(label, partial(self.when_drawn, partial(save, name, make))) for label, name, make in files]
        field = self.field("export", box("row", *buttons))
        failure = fragments.message("The browser could not draw the picture, so nothing was saved.", True)
        field.message.js_on_change("tags", CustomJS(args={"failure": str(failure)}, code=_SAVE))
        return field

    def _run_in_thread(self, job: Job, work: Callable[[], Any], finish: Callable[[Any], None]) -> None:
        def run() -> None:
            result = None
            try:
                result = work()
            except (JobFailed, Superseded):
                pass
            except Exception as error:
                logging.getLogger(__name__).exception("The explorer failed")
                job.messages[""] = Message(f"This failed unexpectedly ({error!r}). The terminal has more.", True)
            if self._document.session_context:  # the tab is still open
                self._document.add_next_tick_callback(lambda: finish(result))

        threading.Thread(target=run, daemon=True).start()

    def _show_progress_after(self, job: Job, seconds: float) -> None:
        def show_progress() -> None:
            if job is self._job:
                set_html(self._status, fragments.progress(job.activity, time.monotonic() - job.started))
                self._output.css_classes = ["output", "stale"]
                self._show_progress_after(job, 1)

        self._document.add_timeout_callback(show_progress, int(1000 * seconds))

    def _finish(self, job: Job, result: R | None) -> None:
        self._unfinished -= 1
        if job is not self._job:
            return
        self._job, self._result, waiting, self._waiting = None, result, self._waiting, []
        for name, field in self._fields.items():
            field.show_message(job.messages.get(name))
        set_html(self._status, fragments.problems(job.errors))
        if result is not None:
            self.draw(self.state, result)
        self._output.update(css_classes=["output"], visible=result is not None)
        for action in waiting:
            self.when_drawn(action)
