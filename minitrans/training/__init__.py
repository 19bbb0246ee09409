"""The step and the loop: optimisers, schedules, checkpoints and ranks."""
