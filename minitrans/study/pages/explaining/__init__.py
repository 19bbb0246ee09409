"""`explain`: a forward and a backward pass, step by step and number by number."""

from .explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
