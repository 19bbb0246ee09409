"""Comparisons and recipe runs. `python -m benchmarks --help` lists them."""
