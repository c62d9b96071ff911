"""A view's state, which is all that decides what it shows, and its form in the page's address."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict


class State(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    always_in_address: ClassVar[tuple[str, ...]] = ()

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_address(self, first: "State") -> dict[str, str]:
        """The fields that differ from those of the view's first state, as text."""
        changed = {name for name, value in self if name in self.always_in_address or value != getattr(first, name)}
        return {name: _text(value) for name, value in self.model_dump(mode="json", include=changed).items()}

    def restored(self, address: Mapping[str, str]) -> tuple[Self, list[str]]:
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
