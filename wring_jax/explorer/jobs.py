"""Work that runs off the event loop: what it is doing, what it has to say, and results that tabs share."""

import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from wring_jax.errors import InputError, WringWarning

T = TypeVar("T")
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


class Message(NamedTuple):
    text: str
    problem: bool = False


class Refused(Exception):
    """A step failed, and the job's messages say why."""


class Superseded(Exception):
    """The user has since chosen something else."""


class Job:
    """`messages` has what to say beside each control. `wanted` tells whether the result is still of use."""

    def __init__(self, wanted: Callable[[], bool] = lambda: True) -> None:
        self.messages: dict[str, Message] = {}
        self.doing, self.started, self.wanted = "Working", time.monotonic(), wanted

    def begin(self, doing: str) -> None:
        if not self.wanted():
            raise Superseded
        self.doing = doing

    @contextmanager
    def about(self, control: str) -> Iterator[None]:
        """Keep the block's warnings for this control, or else its error, and then raise `Refused`."""
        try:
            with heard_warnings() as heard:
                yield
        except InputError as error:
            self.messages[control] = Message(str(error).replace(", or pass --drop-missing", ""), problem=True)
            raise Refused from error
        said = {line for message in self.messages.values() for line in message.text.splitlines()}
        if heard := [text for text in heard if text not in said]:
            self.messages[control] = Message("\n".join(dict.fromkeys(heard)))


class _Listener:
    """Stands in for `warnings.showwarning`, since `catch_warnings` cannot tell one thread from another."""

    def __init__(self, show: Callable[..., None]) -> None:
        self._show = show

    def __call__(self, message: Any, category: type[Warning], *where: Any, **options: Any) -> None:
        if category is WringWarning and (heard := _heard.get()) is not None:
            heard.append(str(message))
        else:
            self._show(message, category, *where, **options)


@contextmanager
def heard_warnings() -> Iterator[list[str]]:
    """Collect the library's warnings from this thread alone."""
    if not isinstance(warnings.showwarning, _Listener):
        warnings.showwarning = _Listener(warnings.showwarning)
    warnings.simplefilter("always", WringWarning)
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def remembered(function: Callable[..., T], size: int) -> Callable[..., T]:
    """A cache that computes each result once, however many threads ask, and repeats its warnings."""

    @lru_cache(size)
    def slot(*arguments: Hashable) -> tuple[threading.Lock, list[tuple[T, list[str]]]]:
        return threading.Lock(), []

    def recall(*arguments: Hashable) -> T:
        lock, kept = slot(*arguments)
        with lock:
            if not kept:
                with heard_warnings() as heard:
                    kept.append((function(*arguments), heard))
        result, heard = kept[0]
        for message in heard:
            warnings.warn(message, WringWarning, stacklevel=2)
        return result

    return recall
