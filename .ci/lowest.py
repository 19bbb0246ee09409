"""Print the requirements in pyproject.toml, each pinned to its lower bound."""

import argparse
import re
import tomllib
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("extra", nargs="?", help="only those of this extra")
parser.add_argument("--without", metavar="EXTRA", help="all but those of this extra")
asked = parser.parse_args()

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
groups = {"": project["dependencies"], **project["optional-dependencies"]}
for extra, requirements in groups.items():
    if asked.extra in (None, extra) and extra != asked.without:
        for requirement in requirements:
            if bound := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement):
                print(f"{bound[1]}=={bound[2]}")
