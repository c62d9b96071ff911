"""Text on its way to a reader: flags for Python's names, and any terminal's encoding."""

import codecs
import re
import sys
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from io import TextIOWrapper

# The arguments of `run_audit` and `save_audit` that `wring audit` has as flags.
AUDIT_FLAGS = frozenset(
    re.findall(
        r"\w+",
        "bootstraps cluster debias directions embedding_column frontier id_column images keep labels "
        "methods min_group model overwrite prompts pseudo_label queries reference reference_set scan seed "
        "skip_corrupt split strength target text_column top_k watch",
    )
)
_PLAIN = {"“": '"', "”": '"', "‘": "'", "’": "'", "−": "-", "–": "-", "—": "-", "…": "...", "±": "+/-", "°": " degrees"}
_PLAIN |= {"₁": "1", "₂": "2", "‖": "||", "→": "->", "ω": "omega"}


def with_flags(message: object, flags: Container[str] = AUDIT_FLAGS) -> str:
    """Turn each `argument_name` of a message into --argument-name, if it is among `flags`.

    >>> with_flags("Raise `top_k`, or give `metrics`.")
    'Raise --top-k, or give `metrics`.'
    """
    return re.sub(
        r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-") if name[1] in flags else name[0], str(message)
    )


def _spell(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    plain = error.object[error.start : error.end].translate(str.maketrans(_PLAIN))
    return plain.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error("wring_jax.spell", _spell)


@contextmanager
def printing_anything() -> Iterator[None]:
    """Print a character that the terminal's encoding lacks as a plain one, or else as its escape."""
    with ExitStack() as stack:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
                stack.callback(stream.reconfigure, errors=stream.errors)
                stream.reconfigure(errors="wring_jax.spell")
        yield
