"""`explain`: a forward and a backward pass, step by step and number by number."""
