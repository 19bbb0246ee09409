"""How the checkpoints of each family of transformers' models map on to ours."""
