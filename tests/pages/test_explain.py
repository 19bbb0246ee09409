import html

import numpy as np
import pytest

from minitrans import Batch, InputError, Sequences, explain, inspect, ops, trace, train
from minitrans.cli.options import own_model
from minitrans.layers import (
    Convolution,
    Layer,
    Linear,
    Parameter,
    SelfAttention,
    Sequential,
    Softmax,
)
from minitrans.models import ModelConfig, Transformer, Vocabulary
from tests.pages.subjects import CASES, Highway, X, explained
from tests.support.toys import PAIRS, TINY, WORDS


def require_true_steps(explanation):
    for step in explanation.steps:
        assert step.writes, step.title
        assert " = " in step.equation or " += " in step.equation, step.title
        assert step.check is None or step.check.passed, (step.path, step.check)
        for formula in step.formulas:
            found, shown = formula.evaluate(), step.grids[formula.name].values
            np.testing.assert_allclose(
                found, shown, 1e-9, 1e-12, err_msg=f"{step.path} {formula.name}"
            )


@pytest.mark.parametrize("name", CASES)
def test_every_formula_gives_the_traces_numbers_and_the_complex_step_agrees(name):
    require_true_steps(explained(name))


@pytest.mark.parametrize("name", ["tiny", "post-norm pair"])
def test_every_number_of_a_tiny_transformer_is_shown_explained_and_checked(name):
    for step in explained(name).steps:
        assert {formula.name for formula in step.formulas} >= set(step.writes)
        assert step.check.method == "complex"
        assert all(grid.window().shape == grid.values.shape for grid in step.grids.values())


def test_the_numbers_are_the_traces_for_the_chosen_block_and_head():
    model = Transformer(ModelConfig(width=8, heads=2, layers=3), Vocabulary(9)).initialize(0, float)
    batch = Batch.of_text(Sequences.of([[3, 4, 3, 5, 6]]))
    steps, record = explain(model, batch, block=1, head=1).steps, trace(model, batch)
    shown = {(step.path, name): step.grids[name].values for step in steps for name in step.writes}
    path = "decoder.blocks.1.attention.branch"
    assert np.array_equal(shown[path, "dS"], record[path].dscores[0, 1])
    assert np.array_equal(shown[path, "dA"], record[path].dweights[0, 1])
    assert np.array_equal(shown["decoder.embed", "dE"], record.grads["decoder.embed.table"])
    assert shown["", "L"] == record.loss
    assert [step.title for step in steps if "lock" in step.title] == [f"Block {i}" for i in "0220"]


@pytest.mark.parametrize("name", ["transformer", "bytenet", "nat", "rnn", "lm", "lm-bytenet"])
def test_a_run_of_each_architecture(runs, name):
    require_true_steps(explain(runs(name), "abc"))


@pytest.mark.parametrize(
    "settings",
    [{"copy": True}, {"arch": "transducer", "ensemble": 2}, {"freeze": "encoder,*.attention"}],
)
def test_a_run_with_a_method(tmp_path, settings):
    trained = train(PAIRS, tmp_path / "run", **TINY, **settings, branch_gain=1)
    require_true_steps(explain(trained, "abc", "CBA"))
    assert "attention" in inspect(trained, "abc", "CBA").views


def test_a_users_layer_shows_its_own_source_and_its_mistake():
    right = explain(Highway(4), X)
    require_true_steps(right)
    assert right.steps[-1].writes == ["dx", "dstrength"]
    assert "self.mistake * dy" in right.html
    wrong = explain(Highway(4, mistake=1.001), X).steps
    assert {step.title for step in wrong if not step.check.passed} == {"Highway"}


def test_a_layer_states_its_equations_and_they_are_spelt_out():
    class Stated(Highway):
        """y = x + strength * t. A learnt share of t is added.
        dt = dy * strength
        dstrength[i] = sum(n, dy[n,i] * t[n,i])
        dx = dy + dx_linear
        """

        symbols = {"y_squash": "t"}  # noqa: RUF012

    explanation = explain(Stated(4), X)
    require_true_steps(explanation)
    own = [step for step in explanation.steps if step.title == "Stated"]
    assert (own[0].equation, own[0].note) == (
        "y = x + strength ⊙ t",
        "A learnt share of t is added.",
    )
    spelt = [[formula.name for formula in step.formulas] for step in own]
    assert spelt == [step.writes for step in own] == [["y"], ["dt"], ["dx", "dstrength"]]


@pytest.mark.parametrize("name", ["bytenet", "wide gpt2", "wide llama", "multiplicative"])
def test_the_stock_layers_docstrings_are_spelt_out(name):
    for step in explained(name).steps:
        if not step.title.startswith(("Block", "StackOnEncoder")):
            assert {formula.name for formula in step.formulas} >= set(step.writes), step.title


def test_a_new_layer_needs_only_its_docstring():
    class Gated(Layer):
        """y = x @ W * g[t] + shift
        g[t] = sigmoid(mean(i, x) * sharpness)
        dW += x.T @ (dy * g[t])
        """

        symbols = {"weight": "W"}  # noqa: RUF012

        def __init__(self):
            self.weight, self.sharpness, self.shift = Parameter((4, 20), std=1), 2.0, None

        def forward(self, x, run):
            g, h = ops.sigmoid(2 * x.mean(axis=1, keepdims=True)), x @ self.weight.value

            def backward(dy):
                run.grad(self.weight)[...] += x.T @ (dy * g)
                dmean = 2 * g * (1 - g) * (dy * h).sum(axis=1, keepdims=True)
                return dy * g @ self.weight.value.T + dmean / 4

            return h * g, backward

    explanation = explain(Gated(), X)
    require_true_steps(explanation)
    forward, backward = explanation.steps
    assert forward.equation == "g[t] = sigmoid(mean(x) ⊙ 2.0); y = x W ⊙ g[t]"
    assert (forward.working, [formula.name for formula in backward.formulas]) == (["g"], ["dW"])
    assert "dx = (∂y/∂x)^T dy" in backward.equation


def test_a_subclass_with_its_own_forward_does_not_inherit_equations():
    class Doubled(Linear):
        def forward(self, x, run):
            y, backward = super().forward(x, run)
            return 2 * y, lambda dy: backward(2 * dy)

    forward, _ = explain(Doubled(4, 2), X).steps
    assert (forward.equation, forward.source) == ("y = Doubled(x)", Doubled.forward)


@pytest.mark.parametrize("name", ["tiny", "multiplicative", "rnn", "nat", "transducers", "wired"])
def test_every_activation_and_gradient_comes_from_an_earlier_step(name):
    given, made = {"P", "mask", "a", "e", "id", "onehot", "right", "q"}, []
    for step in explained(name).steps:
        for read in set(step.reads) - given:
            grid = step.grids[read]
            found = grid.role == "weight" or any(np.array_equal(grid.values, x) for x in made)
            assert found or grid.values.dtype.kind == "i", (step.path, read)
        made += [step.grids[written].values for written in step.writes + step.working]


def test_large_scores_lose_their_rows_largest():
    explanation = explain(Softmax(), 1000 * X)
    require_true_steps(explanation)
    assert "exp(x − top[t])" in explanation.steps[0].equation


@pytest.mark.parametrize("name", ["post-norm pair", "multiplicative", "rnn", "nat", "transducers"])
def test_the_encoders_gradient_is_the_sum_of_what_earlier_steps_wrote(name):
    steps = explained(name).steps
    (place,) = (i for i, step in enumerate(steps) if step.title == "Back into the encoder")
    written = [step.grids[name].values for step in steps[:place] for name in step.writes]
    assert steps[place].formulas
    for term in steps[place].reads:
        assert any(np.array_equal(steps[place].grids[term].values, x) for x in written), term


def test_a_transducers_lattice_has_named_rows_and_gives_the_models_probabilities():
    steps = explained("transducers").steps
    lattice, reading, *_ = (step for step in steps if step.title == "SourceReader")
    rows = [label.replace("\u200e\xa0", " ") for label in lattice.grids["z"].axes[0].labels]
    assert rows[:4] == ["le, the", "le, cat", "le, sat", "chat, the"]
    loss = next(step for step in steps if step.title == "Loss").grids["loss"].values
    written = (reading.grids["a"].values * reading.grids["e"].values).sum(axis=1)
    np.testing.assert_allclose(written, np.exp(-loss))


def test_a_gradient_of_the_wrong_shape_disagrees():
    class Transposed(Layer):
        def forward(self, x, run):
            return 2 * x, lambda dy: 2 * dy.T

    assert not explain(Transposed(), X).steps[-1].check.passed


def test_right_code_that_is_not_complex_safe_still_agrees():
    class Magnitude(Layer):
        def forward(self, x, run):
            return np.abs(x), lambda dy: dy * np.sign(x)

    found = explain(Magnitude(), X.reshape(3, 2, 2)).steps[0].check
    assert (found.passed, found.method) == (True, "central")


def test_a_users_model_and_pattern():
    class Squared(Layer):
        def forward(self, x, run):
            x = np.where(np.isfinite(x), x, 0)
            return x * x, lambda dy: 2 * x * dy

    class Mine(Transformer):
        def __init__(self, config, vocabulary):
            super().__init__(config, vocabulary)
            self.decoder.blocks[0].feed_forward.branch = Highway(config.width)
            self.decoder.blocks[0].attention.branch.pattern = Squared()

    explanation = explain(model=Mine)
    require_true_steps(explanation)
    assert {"Highway", "Squared"} <= {step.title for step in explanation.steps}


def test_stock_layers_alone_and_the_layer_is_left_as_it_was():
    layer = Sequential(Convolution(4, 6, 3, 2, "centred"), SelfAttention(6, 2), Linear(6, 2))
    before = layer.initialize().weights.flat.copy()
    require_true_steps(explain(layer, X, np.ones((3, 2))))
    assert np.array_equal(layer.weights.flat, before)


def test_a_notebook_gets_the_whole_page_in_a_frame():
    explanation = explained("tiny")
    assert f'srcdoc="{html.escape(explanation.html)}"' in explanation._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": " "}, "empty"),
        ({"source": "a"}, "two tokens"),
        ({"source": "a " * 129}, "limit is 128"),
        ({"block": 1}, "no block 1"),
        ({"head": -1}, "no head -1"),
        ({"settings": {"widht": 3}}, "is it width"),
        ({"subject": Linear(4, 2), "source": X, "target": X}, "dy has shape"),
        ({"subject": Linear(4, 2)}, "a layer and x"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        explain(**arguments)


def test_the_command(cli, runs, tmp_path):
    page, run = tmp_path / "new" / "page.html", runs("transformer").folder.path
    assert cli("explain", "--set", "arch=bytenet", "--out", page)[:2] == (0, f"{page}\n")
    assert "Masked convolution, dilation 4" in page.read_text("utf-8")
    assert cli("explain", run, "--source", "abc", "--block", 0, "--head", 1, "--out", page)[0] == 0
    assert "Softmax, head 1" in page.read_text("utf-8")
    assert "--source" in cli("explain", run, "--out", page)[2]


def test_the_commands_take_a_users_class(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from minitrans.models import Transformer\nclass Mine(Transformer): ..."
    )
    own, page, run = f"{tmp_path / 'mine.py'}:Mine", tmp_path / "page.html", tmp_path / "run"
    assert cli("explain", "--model", own, "--out", page)[0] == 0
    assert "A tiny Mine" in page.read_text("utf-8")
    train(PAIRS, run, model=own_model(own), **TINY)
    for command in ("explain", "inspect"):
        assert cli(command, run, "--source", "abc", "--model", own, "--out", page)[0] == 0
        assert "--model" in cli(command, run, "--source", "abc", "--out", page)[2]
    assert cli("compare", run)[0] == 0


@pytest.mark.parametrize("kind", ["lines", "tuned on pairs", "lora"])
def test_other_kinds_of_language_model(runs, tmp_path, kind):
    pairs, start = [("the fox", "dog"), ("lazy", "brown")] * 4, runs("lm").folder.path
    few = {"steps": 2, "quiet": True}
    if kind == "lines":
        trained = train(WORDS, tmp_path / "run", task="lines", **TINY)
    else:
        trained = train(pairs, tmp_path / "run", init=start, lora=2 * (kind == "lora"), **few)
    require_true_steps(explain(trained, "fab"))
    assert "saliency" in inspect(trained, "fab").views
