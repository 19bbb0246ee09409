"""Standard workloads, and their timer."""

from .timer import bench, median_seconds, queued_seconds
from .workloads import DECODING, TRAINING

__all__ = ["DECODING", "TRAINING", "bench", "median_seconds", "queued_seconds"]
