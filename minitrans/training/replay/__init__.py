"""The GPU's training step: the real layers' calls, captured as CUDA graphs and replayed."""

from .step import Replay, can_capture

__all__ = ["Replay", "can_capture"]
