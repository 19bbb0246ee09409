"""What the time given, the data and a recipe decide."""

import random
from unittest.mock import Mock

import pytest

from minitrans import train
from minitrans.models.bytenet import dilations
from minitrans.runs import trial
from minitrans.runs.defaults import approach, sizes
from minitrans.runs.settings import RECIPES, Settings, read_recipe
from minitrans.training import loop
from minitrans.training.trainer import Trainer
from tests.support.toys import PAIRS, TEXT, TINY

_rng = random.Random(0)
STEMS = sorted(
    {"".join(_rng.choices("abdegiklmnoprstu", k=_rng.randint(4, 7))) for _ in range(240)}
)
SOUNDS = [
    (stem, " ".join(stem.upper().replace("K", "K S").replace("E", "")) or "E") for stem in STEMS
]
FORMS = [
    (f"{stem}\t{('N;SG', 'N;PL')[i % 2]}", stem + "en" * (i % 2)) for i, stem in enumerate(STEMS)
]
GREETINGS = [(f"greet {stem} at noon", f"Good day to you , {stem} !") for stem in STEMS]


@pytest.fixture
def chosen(tmp_path_factory, monkeypatch):
    """The settings of a run that takes no step, and whose trial is a tie."""
    monkeypatch.setattr(loop.Loop, "run", lambda self: 0)
    monkeypatch.setattr(trial, "greedy_outputs", lambda run, sources, workers: sources)
    return lambda data, **given: train(data, tmp_path_factory.mktemp("run"), **given).settings


def test_without_a_trial_short_pairs_get_a_transducer_and_the_run_says_why(chosen, capsys):
    settings = chosen(SOUNDS[:100])
    assert (settings.model.arch, settings.model.copy) == ("transducer", False)
    assert settings.text.target_tokens == "words"
    assert settings.train.steps > 500
    assert "Chose a transducer, as there is too little data" in capsys.readouterr().err


def test_labels_get_an_encoder_unless_the_task_is_named(chosen):
    pairs = [(stem, "yes" if "a" in stem else "no") for stem in STEMS]
    assert chosen(pairs).model.arch == "encoder"
    assert chosen(pairs, task="translate").model.arch != "encoder"


def test_copying_follows_from_what_is_copied(chosen):
    forms = chosen(FORMS)
    assert (forms.model.arch, forms.model.copy, forms.train.stems) == ("transducer", True, 0.7)
    assert forms.text.target_tokens == "chars"
    padded = [(f"{source} and be as polite as you can", target) for source, target in GREETINGS]
    sentences = chosen([(source, f"{target} It is noon") for source, target in padded])
    assert (sentences.model.copy, sentences.text.target_tokens) == (True, "bare_words")
    assert chosen(FORMS, copy=True, width=16).text.target_tokens == "chars"


@pytest.mark.parametrize("given", [{"width": 32}, {"guided_attention": 1}, {"arch": "transformer"}])
def test_a_setting_of_the_model_keeps_the_transformer(chosen, given):
    model = chosen(FORMS, **given).model
    assert (model.arch, model.copy) == ("transformer", False)


def test_copying_can_be_turned_off(chosen):
    settings = chosen(FORMS, copy=False)
    assert (settings.model.arch, settings.train.stems) == ("transducer", 0)


def test_the_measured_speed_sizes_the_model_and_repeats_the_choice(chosen, monkeypatch, tmp_path):
    (text := tmp_path / "text.txt").write_text(TEXT * 100)
    here = chosen(text, task="lm", minutes=1)
    assert here.train.speed > 0

    def on(measured, **given):
        monkeypatch.setattr(sizes, "measured_speed", lambda *_: measured)
        return chosen(text, task="lm", minutes=1, **given)

    assert on(2000.0).model.width > on(2.0).model.width
    assert on(1e-3, speed=here.train.speed) == here


@pytest.mark.parametrize("length", [20, 50, 200])
def test_bytenet_sees_as_far_back_as_a_long_target_of_a_short_source(chosen, length):
    model = chosen([(stem[:2], (stem * 50)[:length]) for stem in STEMS], arch="bytenet").model
    assert 1 + 2 * sum(dilations(model.layers, model.max_dilation)) > length


def test_tuning_is_gentle_only_where_the_model_has_something_to_lose(tmp_path):
    start = train(PAIRS, tmp_path / "start", **TINY | {"steps": 100, "lr": 0.03}).folder.path
    digits = str.maketrans("abcdefABCDEF", "123456123456")
    other = [(source.translate(digits), target.translate(digits)) for source, target in PAIRS]
    same, new = (
        train(pairs[:50], tmp_path / name, init=start, steps=1, quiet=True).settings.train
        for name, pairs in {"same": PAIRS, "new": other}.items()
    )
    assert (same.optimizer, new.optimizer) == ("adamw", "muon")
    assert same.lr < new.lr / 10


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
    monkeypatch.setattr(loop.Loop, "run", lambda self: 0)
    (tmp_path / "big.txt").write_text(TEXT * 300)
    (tmp_path / "small.txt").write_text(TEXT)

    def size(name, minutes):
        out = tmp_path / f"{name}{minutes}"
        return train(
            tmp_path / f"{name}.txt", out, task="lm", minutes=minutes, speed=260, quiet=True
        ).model.parameter_count()

    assert size("big", 10) > 4 * size("big", 0.1) >= 4 * size("small", 10)


def test_a_short_run_validates_less_often_unless_something_counts_on_it(tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Loop, "run", lambda self: 0)
    (text := tmp_path / "text.txt").write_text(TEXT * 300)

    def validations(**given):
        trained = train(text, tmp_path / str(given), task="lm", speed=260, quiet=True, **given)
        return trained.settings.train.validations, trained.settings.train.valid_tokens

    assert validations(minutes=0.005) == (3, 8192)
    short = {"minutes": 0.005}
    for chosen in [
        {"minutes": 10},
        {"steps": 5000},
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


@pytest.mark.parametrize("length", [150, 600])
def test_a_few_long_rows_are_left_out_and_the_transducer_stays(chosen, capsys, length):
    odd = [(letter * length, " ".join(letter.upper() * length)) for letter in "ab"]
    settings = chosen(SOUNDS + odd)
    assert "2 left out for being over" in capsys.readouterr().err
    assert settings.model == chosen(SOUNDS).model


def test_long_sentences_are_searched_for_odd_rows_only_in_a_sample(monkeypatch):
    searched = Mock(wraps=approach._without_odd_rows)
    monkeypatch.setattr(approach, "_without_odd_rows", searched)
    pairs = [(f"{i} " * 30, str(i)) for i in range(5000)]
    assert list(approach.find_approaches(pairs, {}, {})) == ["a Transformer"]
    assert [len(call.args[0]) for call in searched.call_args_list] == [1000]


def test_validation_counts_the_cost_of_ranking_labels(chosen):
    pairs = [(f"{stem} {i}", f"class {j}") for j, stem in enumerate(STEMS[:100]) for i in range(9)]
    ranked, written = (chosen(pairs, arch="nat", steps=100, labels=x).train for x in (True, False))
    assert ranked.validations < written.validations
    assert ranked.valid_tokens < 1000
    assert chosen(pairs, minutes=0.1, speed=50).train.valid_share == 0.05
