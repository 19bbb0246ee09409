import sys

import pytest
from hypothesis import HealthCheck, settings

from minitrans import backend, train
from tests.support import strict_cupy
from tests.support.toys import ARCHS, PAIRS, TEXT, TINY

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def cupy(monkeypatch):
    """The strict stand-in as CuPy, with kernels off."""
    monkeypatch.setitem(sys.modules, "cupy", strict_cupy)
    with backend.use_kernels(False):
        yield strict_cupy


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """runs(arch) has learnt to reverse words, and runs("lm") is a language model."""
    made = {}

    def get(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            if name.startswith("lm"):
                (folder / "text.txt").write_text(TEXT)
                data, settings = folder / "text.txt", {"task": "lm", "context": 32}
                settings["arch"] = name.removeprefix("lm").strip("-") or "transformer"
            else:
                data, settings = PAIRS, {"arch": name}
            made[name] = train(
                data,
                folder / "run",
                **TINY
                | settings
                | {"width": 32, "layers": 2, "steps": 500 if name == "nat" else 300},
            )
        return made[name]

    return get


@pytest.fixture(params=ARCHS)
def arch(request):
    return request.param


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: (status, standard output, standard error)."""
    from minitrans.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, f"{err}{code}\n") if isinstance(code, str) else (int(code or 0), out, err)

    return run
