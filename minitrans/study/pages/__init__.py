"""Pages that show what a model does. Each is one file, and also shows in a notebook."""

from .comparison import Comparison, compare
from .explaining import Explanation, explain
from .page import View
from .report import AttentionMap, Report, inspect

__all__ = [
    "AttentionMap",
    "Comparison",
    "Explanation",
    "Report",
    "View",
    "compare",
    "explain",
    "inspect",
]
