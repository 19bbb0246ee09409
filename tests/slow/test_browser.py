"""The pages in a real browser: the chromium on PATH."""

# ruff: noqa: F811  (the fixtures are imported)

import math
import re

import pytest

from minitrans import compare, explain, inspect, train
from tests.pages.browser import browser, show  # noqa: F401
from tests.pages.subjects import explained
from tests.support.toys import TINY

# Point at some cells of every output of every step, and report what the page then says.
SURVEY = """() => content.steps.flatMap((step, number) => {
  current = number;
  drawGrids(step);
  return Object.keys(step.formulas).flatMap((name) => {
    const cells = grids[name].cells;
    return [0, cells.length >> 1, cells.length - 1].map((offset) => {
      point(cells[offset]);
      const worked = document.querySelector("#sum .worked").cloneNode(true);
      worked.querySelectorAll("small").forEach((under) => under.remove());
      worked.querySelectorAll("sup").forEach((power) => power.prepend("**"));
      worked.querySelectorAll(".chip").forEach((chip) => chip.replaceWith(`(${chip.textContent})`));
      const { value, largest } = new Sum(step, grids, grids[name], offset);
      return { number, name, offset, value, largest, text: worked.textContent };
    });
  });
})"""


def arithmetic(text):
    """The value of a spelt-out sum, read as a person reads it."""
    for sign, meaning in {"−": "-", "×": "*", "√": "sqrt", "∞": "inf", "[": "(", "]": ")"}.items():
        text = text.replace(sign, meaning)
    return eval(text, vars(math) | {"sigmoid": lambda x: 1 / (1 + math.exp(-x))})


@pytest.mark.parametrize("name", ["tiny", "bytenet", "wide llama", "wide gpt2"])
def test_the_spelt_out_sums_equal_the_numbers(show, name):
    steps = explained(name).steps
    sums = show(explained(name)).evaluate(SURVEY)
    assert len(sums) == 3 * sum(len(step.formulas) for step in steps) > 200
    for found in sums:
        true = steps[found["number"]].grids[found["name"]].window().flat[found["offset"]]
        *sides, result = map(arithmetic, found["text"].split("= ")[1:])
        assert found["value"] == pytest.approx(true, abs=1e-5 * found["largest"]), found
        assert result == pytest.approx(true, rel=0.006), found
        for side in sides:  # its terms are rounded to three digits
            assert side == pytest.approx(true, abs=0.05 * found["largest"]), found


def test_keys_step_and_the_pointer_lights_up_a_row_and_a_column(show):
    page = show(explained("tiny"))
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    assert page.inner_text("#name") == "Queries"
    page.locator('[data-name="Q"] .cell').nth(6).hover()  # row 1, column 2
    lit = page.eval_on_selector_all(".lit", "all => all.map(c => [c.grid.name, c.offset])")
    column = [["W_Q", i] for i in (2, 6, 10, 14)]
    assert lit == [*(["x", i] for i in range(4, 8)), *column, ["b_Q", 2]]
    page.locator('[data-name="x"] .cell').nth(5).click()  # follow it to where it was made
    assert page.inner_text("#name") == "LayerNorm"
    assert page.eval_on_selector(".chosen", "c => [c.grid.name, c.offset]") == ["y", 5]
    page.go_back()
    assert page.inner_text("#name") == "Queries"
    assert page.eval_on_selector(".chosen", "c => [c.grid.name, c.offset]") == ["x", 5]
    page.keyboard.press("b")
    assert page.inner_text("#equation") == "dlogits = (p − q) / 5"
    page.click("#next")
    assert "dtable += dy.T @ x" in page.inner_text("#code")
    assert "Agrees with the complex step" in page.inner_text("#agreement")


@pytest.mark.parametrize("size", [(1024, 768), (1440, 800)], ids=["projector", "laptop"])
def test_every_number_of_the_tiny_model_fits_on_the_screen(show, size):
    crowded = """() => content.steps.filter((_, number) => {
      go(number);
      const boxes = [document.documentElement, byId("stage"), byId("sum"), byId("diagram")];
      const spills = (b) => b.scrollHeight > b.clientHeight || b.scrollWidth > b.clientWidth;
      return byId("grids").classList.contains("dense") || boxes.some(spills);
    }).map((step) => step.title)"""
    assert show(explained("tiny"), *size).evaluate(crowded) == []


def test_the_cone_is_the_receptive_field(show):
    page = show(explained("bytenet"))
    titles = [step.title for step in explained("bytenet").steps]
    page.evaluate(f"go({titles.index('Masked convolution, dilation 2')})")
    page.locator('[data-name="y"] .cell').nth(4 * 6).hover()
    lit = page.eval_on_selector_all("#cone circle", "all => all.map(c => c.matches('.on'))")
    assert [[t for t in range(8) if lit[8 * row + t]] for row in range(3)] == [
        [3, 4, 5, 6],
        [4, 6],
        [6],
    ]


def test_users_text_stays_text(show, tmp_path):
    words = ["</script><script>alert(1)</script>", "<!--", '"><img/src=x/onerror=alert(1)>', "今天"]
    sentence = " ".join(words)
    kinds = {"source_tokens": "words", "target_tokens": "words"}
    trained = train([(sentence, sentence)], tmp_path / "<i>run&amp;", **TINY, **kinds)
    for view in (inspect(trained, sentence, sentence), compare(trained)):
        page = show(view)
        assert "<i>run&amp;" in page.inner_text("body")
        assert page.locator("script, img, i").count() == 0

    explanation = explain(trained, sentence, sentence)
    page = show(explanation)
    assert page.inner_text("#title") == "<i>run&amp;"
    assert page.inner_text("#sentence") == f"{sentence} → {sentence}"
    assert set(words) <= set(page.locator(".row.word").all_text_contents())
    visit = """() => content.steps.map((step, number) => {
      current = number;
      drawGrids(step);
      point(suggestion(step));
      return document.querySelectorAll("script, img, i").length;
    })"""
    assert set(page.evaluate(visit)) == {2}  # the page's data, and its own script

    page.goto("about:blank")
    page.set_content(explanation._repr_html_())  # as in a notebook
    frame = page.frame_locator("iframe")
    frame.locator("#next").click()
    assert re.search(r"Forward · 2 of", frame.locator("#direction").inner_text())
    assert frame.locator("#title").inner_text() == "<i>run&amp;"
