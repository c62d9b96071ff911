"""Room for deep Python calls, as tracing and importing make."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def with_room_for_frames(function: Function) -> Function:
    """Give a function so large a frame that the block which Python maps for it holds all the calls below it too.

    Otherwise each call that crosses the end of a 16 kB block maps another, and frees it again (python/cpython 142183).
    That was a quarter of the time to trace a program.
    """
    function.__code__ = function.__code__.replace(co_stacksize=2**15)
    return function
