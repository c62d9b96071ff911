"""Work that runs off the event loop: its progress, its messages, and a cache that all tabs share."""

import re
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, TypeVar

from wring_jax.errors import InputError, collect_warnings, warn
from wring_jax.report.wording import with_flags

T = TypeVar("T")


class Message(NamedTuple):
    text: str
    is_error: bool = False


class JobFailed(Exception):
    """A step failed, and the job's messages say why."""


class Superseded(Exception):
    """The user has since chosen something else."""


class Job:
    """One computation. `messages` has the text to show beside each control, by the control's name."""

    def __init__(self, is_current: Callable[[], bool] = lambda: True) -> None:
        self.messages: dict[str, Message] = {}
        self.activity, self.started, self._is_current = "Working", time.monotonic(), is_current

    @property
    def errors(self) -> list[str]:
        return [message.text for message in self.messages.values() if message.is_error]

    def begin(self, activity: str) -> None:
        """Name the next step for the progress bar, or stop if a newer job has replaced this one."""
        if not self._is_current():
            raise Superseded
        self.activity = activity

    @contextmanager
    def report_to(self, control: str) -> Iterator[None]:
        """Show the block's warnings beside a control. An `InputError` is shown there too, and raises `JobFailed`."""
        try:
            with collect_warnings() as notes:
                yield
        except InputError as error:
            self.messages[control] = Message(_for_page(str(error)), is_error=True)
            raise JobFailed from error
        shown = {line for message in self.messages.values() for line in message.text.splitlines()}
        if new_notes := [note for note in map(_for_page, notes) if note not in shown]:
            self.messages[control] = Message("\n".join(new_notes))


def _for_page(message: str) -> str:
    """Name the flags of `wring explore` in place of Python's arguments, and drop a remedy that it lacks."""
    message = re.sub(r", or pass \S*drop.missing[^\s.]*", "", message)
    return with_flags(message, ("top_k", "min_group", "model", "prompts", "labels", "id_column", "pseudo_label"))


def shared_cache(function: Callable[..., T], size: int) -> Callable[..., T]:
    """Compute each result once, however many threads ask for it. Every caller gets the function's warnings."""

    @lru_cache(size)
    def slot(*arguments: Hashable) -> tuple[threading.Lock, list[tuple[T, list[str]]]]:
        return threading.Lock(), []

    def cached(*arguments: Hashable) -> T:
        lock, entry = slot(*arguments)
        with lock:
            if not entry:
                with collect_warnings() as notes:
                    entry.append((function(*arguments), notes))
        result, notes = entry[0]
        for note in notes:
            warn(note)
        return result

    return cached
