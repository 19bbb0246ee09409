"""`python -m benchmarks [SUITE]...` prints each suite's table and writes its JSON and charts."""

import argparse
import json
from pathlib import Path

from . import (
    cores,
    decoding,
    defaults,
    encoder,
    examples,
    faults,
    features,
    host,
    layers,
    length,
    models,
    precision,
    products,
    recipes,
    runs,
    scale,
    shapes,
    toolbox,
    training,
    tuning,
)

SUITES = {
    "training": training.run,
    "decoding": decoding.run,
    "examples": examples.run,
    "shapes": shapes.run,
    "layers": layers.run,
    "runs": runs.run,
    "threads": cores.measured,
    "cores": cores.simulated,
    "products": products.run,
    "host": host.run,
    "length": length.run,
    "faults": faults.run,
    "tuning": tuning.run,
    "encoder": encoder.run,
}
WITH_DATA = {
    "features": features.run,
    "recipes": recipes.run,
    "defaults": defaults.run,
    "carry-over": defaults.carry_over,
    "models": models.run,
    "precision": precision.run,
    "small-toolbox": toolbox.small,
    "seeds": recipes.seeds,
    "toolbox": toolbox.run,
    "scale": scale.run,
    "endurance": scale.endurance,
}


def main():
    suites, parser = SUITES | WITH_DATA, argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"{', '.join(suites)}; the default is training")
    parser.add_argument("--only", action="append", help="one row of a suite; may be repeated")
    parser.add_argument("--data", type=Path, help=f"the data sets, for {', '.join(WITH_DATA)}")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    for name in options.suites:
        if name not in suites:
            parser.error(f"unknown suite {name}")
        if name in WITH_DATA and not options.data:
            parser.error(f"{name} needs --data")
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.suites or ["training"]:
        print(f"\n## {name}\n", flush=True)
        (options.out / f"{name}.json").write_text(json.dumps(suites[name](options), indent=1))


if __name__ == "__main__":
    main()
