"""What the time given, the data and a recipe decide."""

import pytest

from minitrans import train
from minitrans.runs.settings import RECIPES, Settings, read_recipe
from minitrans.training import loop
from minitrans.training.trainer import Trainer
from tests.support.toys import PAIRS, TEXT, TINY


def test_minutes_set_the_schedule_and_sleep_does_not_count(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        loop,
        "time",
        type("Clock", (), {"perf_counter": lambda: now[0], "process_time": lambda: now[0] % 3600}),
    )
    step = Trainer.step

    def timed(self, *arguments):
        now[0] += 1 + 3600 * (self.optimizer.steps == 20)
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", timed)
    records = train(PAIRS, tmp_path, **TINY | {"steps": None}, minutes=1, lr=0.01).folder.metrics()
    rates = [r["lr"] for r in records if "lr" in r]
    assert len(rates) == 60
    assert max(rates) == pytest.approx(0.01, 0.02)
    assert rates[-1] < 1e-4


def test_defaults_grow_with_the_time_given_and_not_past_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Loop, "run", lambda self: None)
    (tmp_path / "big.txt").write_text(TEXT * 300)
    (tmp_path / "small.txt").write_text(TEXT)

    def size(name, minutes):
        out = tmp_path / f"{name}{minutes}"
        return train(
            tmp_path / f"{name}.txt", out, task="lm", minutes=minutes, threads=2, quiet=True
        ).model.parameter_count()

    assert size("big", 10) > 4 * size("big", 0.1) >= 4 * size("small", 10)


def test_a_short_run_validates_less_often_unless_something_counts_on_it(tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Loop, "run", lambda self: None)
    (text := tmp_path / "text.txt").write_text(TEXT * 300)

    def validations(**given):
        trained = train(text, tmp_path / str(given), task="lm", threads=2, quiet=True, **given)
        return trained.settings.train.validations, trained.settings.train.valid_tokens

    assert validations(minutes=0.005) == (3, 8192)
    short = {"minutes": 0.005}
    for chosen in [
        {"minutes": 10},
        {"steps": 5},
        short | {"patience": 4},
        short | {"validations": 10},
    ]:
        assert validations(**chosen) == (10, 32_768)


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_every_recipe_trains(name, tmp_path):
    recipe = read_recipe(name)
    (text := tmp_path / "text.txt").write_text(TEXT)
    data = text if Settings.from_flat(recipe).text.task == "lm" else PAIRS[:20]
    trained = train(data, tmp_path / "run", recipe=name, steps=1, batch_tokens=64, quiet=True)
    assert recipe.items() - trained.settings.flat().items() <= {
        (k, recipe.get(k)) for k in ("minutes", "steps", "batch_tokens")
    }
