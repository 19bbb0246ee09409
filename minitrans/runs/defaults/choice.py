"""What was chosen for the user, and why."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Choice:
    settings: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)  # each reads "this, as that"

    def add(self, reason: str = "", **settings: Any) -> None:
        self.settings |= settings
        self.reasons += [reason] if reason else []


def explained(*choices: Choice) -> list[str]:
    """One line, or none if the user left nothing of note to choose."""
    reasons = [reason for choice in choices for reason in choice.reasons]
    return [f"Chose {'; '.join(reasons)}"] if reasons else []
