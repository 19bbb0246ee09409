"""Standard workloads, and their timer."""
