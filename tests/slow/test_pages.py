"""The pages as a person uses them: on a phone, with a mouse, and with the keyboard."""

# ruff: noqa: F811  (the fixtures are imported)

import numpy as np
import pytest

from minitrans import compare, explain, inspect, train
from tests.pages.browser import browser, show  # noqa: F401
from tests.pages.subjects import PAIR, explained
from tests.support.toys import PAIRS, TINY, tagged

PHONE, LAPTOP = (390, 844), (1366, 768)
MODELS = ["tiny", "post-norm pair", "wide llama", "bytenet", "rnn", "nat", "transducers", "encoder"]

CHOSEN = """() => {
  const { grid, offset } = document.querySelector(".chosen");
  return { step: current, name: grid.name, offset, value: grid.values[offset] };
}"""
LAYOUT = """() => ({
  font: byId("grids").style.fontSize,
  numbers: !byId("grids").className.match(/dense|bare/),
  fits: document.documentElement.scrollWidth <= innerWidth,
})"""


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    run = train(tagged(20), tmp_path_factory.mktemp("tags"), task="tags", steps=4, quiet=True)
    encoder = explain(run, "the river in Oslo")
    return lambda name: encoder if name == "encoder" else explained(name)


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("name", MODELS)
def test_a_walk_through_every_step_on_a_phone(show, page_of, name):
    steps = page_of(name).steps
    page = show(page_of(name), *PHONE)
    assert page.locator("#next").bounding_box()["height"] >= 44
    page.click("#next")
    for step in steps[2:]:
        walked = page.evaluate(f"byId('next').click(), ({LAYOUT})()")
        assert walked["fits"], step.title
        assert walked["numbers"], step.title
    assert page.url.endswith(f"#{len(steps)}")
    page.reload()
    assert page.evaluate(LAYOUT) == walked


@pytest.mark.parametrize("name", MODELS)
def test_following_a_number_and_going_back(show, page_of, name):
    """Gradients round attention, and where the decoder meets the encoder, all have an origin."""
    steps = page_of(name).steps
    page = show(page_of(name), *LAPTOP)
    titles = "Attention scores", "Mix", "Back into", "Pool", "SourceReader", "Masked", "Keys"
    last = {t: i for i, step in enumerate(steps) for t in titles if step.title.startswith(t)}
    assert last
    for number in last.values():
        page.evaluate(f"go({number})")
        step = steps[number]
        for array in [n for n in step.reads if n in "QKVAx" or step.grids[n].role == "gradient"]:
            cells = page.locator(f'[data-name="{array}"] .cell')
            shown = np.abs(step.grids[array].window())
            shown[:, :-1] = 0  # the last column is the last head's, which these pages open
            offset = int(shown.argmax())
            cells.nth(offset).scroll_into_view_if_needed()
            x, y = centre(cells.nth(offset))
            page.mouse.click(x, y)
            page.mouse.move(x + 1, y)  # a hand is never quite still
            found = page.evaluate(CHOSEN)
            assert found["step"] < number, (step.title, array)
            assert abs(found["value"]) == np.float32(shown.max())
            made = steps[found["step"]]
            assert found["name"] in made.writes
            has_sum = any(formula.name == found["name"] for formula in made.formulas)
            assert (page.locator("#sum .worked").count() > 0) == has_sum
            page.go_back()
            back = page.evaluate(CHOSEN)
            assert (back["step"], back["name"], back["offset"]) == (number, array, offset)


def test_the_keyboard_reaches_a_cell_and_follows_it(show):
    page = show(explained("tiny"))
    page.evaluate("go(3)")
    page.focus("#next")
    for key in ["Tab", "ArrowDown", "ArrowRight"]:
        page.keyboard.press(key)
    assert list(page.evaluate(CHOSEN).values())[:3] == [3, "x", 5]
    page.keyboard.press("Enter")
    assert list(page.evaluate(CHOSEN).values())[:3] == [2, "y", 5]
    for key in ["Escape", "ArrowRight"]:
        page.keyboard.press(key)
    assert page.inner_text("#name") == "Queries"


def test_the_source_is_whole_and_numbers_fit_in_a_wide_font(show):
    page = show(explained("tiny"), *LAPTOP)
    page.add_style_tag(content='.cell { font-family: "DejaVu Sans", Verdana, monospace }')
    cut = """() => content.steps.filter((_, number) => {
      go(number);
      const spills = (b) => b.scrollHeight > b.clientHeight + 1 || b.scrollWidth > b.clientWidth;
      return [byId("code"), ...document.querySelectorAll(".cell")].some(spills);
    }).map((step) => step.title)"""
    assert page.evaluate(cut) == []


def test_pointing_at_a_number_moves_nothing(show):
    page = show(explained("tiny"), *LAPTOP)
    page.add_style_tag(content="#grids { --cell: 1em }")  # so that the digits set the widths
    page.evaluate("go(32)")
    cell = page.locator('[data-name="dA"] .cell').nth(6)
    before = cell.bounding_box()
    cell.hover()
    assert cell.bounding_box() == before


def test_rounding_noise_is_shown_as_zero(show):
    page = show(explained("tiny"))
    page.evaluate("go(4)")
    assert page.locator('[data-name="b_K"] .cell').all_inner_texts() == ["0"] * 4


def test_right_to_left_words_stay_in_order(show):
    page = show(explain(source="שלום עולם גדול", target=PAIR["target"]))
    page.evaluate("go(content.steps.findIndex((step) => step.title === 'Softmax'))")
    page.locator('[data-name="S"] .cell').nth(1).hover()
    row, column = page.locator("#sum .indices bdi").all()
    assert (row.inner_text(), column.inner_text()) == ("שלום", "עולם")
    assert centre(row)[0] < centre(column)[0]


def test_charts_fit_a_phone_and_a_large_map_has_values(show, tmp_path):
    trained = train(PAIRS, tmp_path / "run", arch="transformer", **TINY)
    for view in (compare(trained), inspect(trained, "abcdef" * 8, "FEDCBA" * 8)):
        page = show(view, *PHONE)
        charts = page.locator("figure > svg:has(polyline)").all()
        assert charts
        assert all(box["x"] + box["width"] <= 390 for box in (c.bounding_box() for c in charts))
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    cells = page.locator("figure .cells").first
    cells.evaluate("cells => cells.scrollIntoView({ block: 'start', inline: 'start' })")
    box = cells.bounding_box()
    under = f"document.elementFromPoint({box['x'] + 30}, {box['y'] + 30}).textContent"
    assert 0 <= float(page.evaluate(under)) <= 1
