"""How each family of transformers checkpoints maps onto minitrans models."""
