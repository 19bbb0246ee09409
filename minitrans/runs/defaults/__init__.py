"""Settings that suit the data and the time given. Any that the user sets stand."""

from .approach import choose_approach
from .choice import Choice, explained
from .settings import choose_settings

__all__ = ["Choice", "choose_approach", "choose_settings", "explained"]
