"""Why parallel decoding is hard: one source with two right answers.

Slots that are predicted independently can only learn each position's own odds, and so they give
the mixtures as much probability as the answers. A teacher picks one answer, and that cures it.
"""

import tempfile
from pathlib import Path

import numpy as np

import minitrans

pairs, outputs = [("x", "AB"), ("x", "BA")] * 50, ["AA", "AB", "BA", "BB"]
settings = {"steps": 200, "width": 16, "label_smoothing": 0, "validations": 1, "quiet": True}
parallel = {"arch": "nat", "nat_method": "length", "target_tokens": "chars"}

with tempfile.TemporaryDirectory() as folder:
    teacher = Path(folder, "teacher")
    models = {
        "token by token": minitrans.train(pairs, teacher, target_tokens="chars", **settings),
        "in parallel": minitrans.train(pairs, Path(folder, "nat"), **parallel, **settings),
        "distilled": minitrans.train(
            pairs, Path(folder, "student"), teacher=teacher, **parallel, **settings
        ),
    }
chances = {name: np.exp(model.score([("x", o) for o in outputs])) for name, model in models.items()}
print(" " * 14, *(f"{output:>5}" for output in outputs))
for name, row in chances.items():
    print(f"{name:14}", *(f"{chance:5.2f}" for chance in row))
