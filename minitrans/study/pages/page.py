"""What the pages share: one file that needs nothing else, and text that stays text."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from ...charts import printable, text
from ...text.overwriting import check_output

_VISIBLE = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥"})
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def visible(token: str) -> str:
    """A token with its white space made visible, and a dotted circle to carry a bare accent."""
    is_bare = token and unicodedata.category(token[0]).startswith("M")
    return printable(("◌" + token if is_bare else token).translate(_VISIBLE))


def label(token: str) -> str:
    return text(visible(token))


def assets(*names: str) -> str:
    return "\n".join((files(__package__) / "assets" / name).read_text("utf-8") for name in names)


def document(title: str, body: str) -> str:
    """A whole page. Its policy forbids the browser to fetch anything."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{text(title[:100])} · minitrans</title>{body}\n"
    )


@dataclass(frozen=True)
class View:
    """A page, or a piece of one. A notebook shows it as it is."""

    markup: str
    title: str = field(kw_only=True)  # of the browser's tab

    def _repr_html_(self) -> str:
        style = assets("colours.css", "report.css")
        return f'<style>{style}</style><div class="minitrans">{self.markup}</div>'

    def __repr__(self) -> str:
        return f"<a view of {len(self.markup):,} characters: save it, or show it in a notebook>"

    @property
    def html(self) -> str:
        return document(self.title, self._repr_html_())

    def save(self, path: str | Path) -> None:
        check_output(path, "page")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(self.html, encoding="utf-8")


def table(kind: str, columns: Iterable[str], rows: Iterable[Sequence[str]]) -> str:
    """A row is the markup of its name, and then that of each cell."""
    lines = ["".join(f"<th>{text(name)}</th>" for name in ["", *columns])]
    for name, *cells in rows:
        lines.append(f"<th>{name}</th>" + "".join(f"<td>{cell}</td>" for cell in cells))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="wide"><table class="{kind}">{body}</table></div>'


def section(title: str, note: str, body: str) -> View:
    return View(f'<h2>{text(title)}</h2><p class="note">{text(note)}</p>{body}', title=title)
