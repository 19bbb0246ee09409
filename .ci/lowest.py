"""Print pip constraints that hold each requirement in pyproject.toml to its lower bound.

Extras that are named as arguments are left out.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
groups = {"": project["dependencies"], **project["optional-dependencies"]}
for extra, requirements in groups.items():
    for requirement in requirements:
        bound = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        if bound and extra not in sys.argv[1:]:
            print(f"{bound[1]}=={bound[2]}")
