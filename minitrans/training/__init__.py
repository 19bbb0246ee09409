"""Objectives, optimisers, the training loop and run folders."""
