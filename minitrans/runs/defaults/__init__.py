"""Settings that suit the data and the time given. Any that the user sets stand."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Choice:
    """What was chosen for the user, and why."""

    settings: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)  # each reads "this, as that"

    def add(self, reason: str = "", **settings: Any) -> None:
        self.settings |= settings
        self.reasons += [reason] if reason else []
