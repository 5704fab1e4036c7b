"""Tables of figures as text, HTML and LaTeX. In each, a user's names stay text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._drawing import printable
from .figures import FPR_AT_TPR

# Besides commands: < > and | have other glyphs in LaTeX's default font, a [ or * that starts a
# row is an option of the \\ before it, and -- `` '' ,, !` and ?` are ligatures.
LATEX_ESCAPES = {
    **{c: f"\\{c}" for c in "#$%&_{}"},
    **{c: f"{{{c}}}" for c in "[*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
}


class Section(NamedTuple):
    """The figures against one set of unknown rows. ``title`` is None if there is no other."""

    title: str | None
    results: Mapping[Any, Mapping[str, float]]
    intervals: Mapping[Any, Mapping[str, tuple[float, float]]]

    def header(self) -> list[str]:
        return ["detector", *next(iter(self.results.values()))]

    def rows(self, name: Any) -> list[list[str]]:
        """A method's figures in percent, and under them any intervals."""
        rows = [[printable(name), *(f"{100 * value:.2f}" for value in self.results[name].values())]]
        if self.intervals:
            bounds = self.intervals[name].values()
            rows.append(["", *(f"[{100 * low:.1f}, {100 * high:.1f}]" for low, high in bounds)])
        return rows

    def body(self) -> list[list[str]]:
        return [row for name in self.results for row in self.rows(name)]

    def best(self, figure: str) -> float:
        values = [figures[figure] for figures in self.results.values()]
        return min(values) if figure == FPR_AT_TPR else max(values)


def as_text(sections: Sequence[Section]) -> str:
    tables = []
    for section in sections:
        cells = [section.header(), *section.body()]
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in cells
        ]
        tables.append("\n".join([section.title, *lines] if section.title else lines))
    return "\n\n".join(tables)


def as_html(sections: Sequence[Section]) -> str:
    from html import escape

    def line(tag: str, row: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"

    def table(section: Section) -> str:
        caption = f"<caption>{escape(section.title)}</caption>" if section.title else ""
        body = "".join(line("td", row) for row in section.body())
        # The classes keep a notebook from typesetting a name with dollar signs.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore">{caption}'
            f"<thead>{line('th', section.header())}</thead><tbody>{body}</tbody></table>"
        )

    return "".join(map(table, sections))


def _latex_text(text: str) -> str:
    escaped = "".join(LATEX_ESCAPES.get(c, c) for c in text)
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def as_latex(sections: Sequence[Section]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    header = sections[0].header()
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule"]
    lines.append(line([_latex_text(cell) for cell in header]))
    for section in sections:
        lines.append(r"\midrule")
        if section.title:
            title = rf"\textit{{{_latex_text(section.title)}}}"
            lines.append(line([rf"\multicolumn{{{len(header)}}}{{l}}{{{title}}}"]))
        best = {figure: section.best(figure) for figure in header[1:]}
        for name, figures in section.results.items():
            (shown_name, *cells), *bounds = section.rows(name)
            cells = [
                rf"\textbf{{{cell}}}" if value == best[figure] else cell
                for cell, (figure, value) in zip(cells, figures.items())
            ]
            lines.append(line([_latex_text(shown_name), *cells]))
            for row in bounds:
                lines.append(line(["", *(rf"{{\scriptsize {cell}}}" for cell in row[1:])]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
