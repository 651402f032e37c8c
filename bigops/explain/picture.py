"""A tree of steps as SVG: top to bottom in running order, with branches side by side.

Widths are handed down and heights handed back up, so a picture never grows sideways. What would
not be legible is folded into a box that says how much it holds.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any, Final

from bigops.core import tree
from bigops.core.errors import format_count
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.explain.steps import Step

# The fill and the outline of each engine. The engine's name is in its boxes too.
_COLOURS: Final = {
    "numpy": ("#e3effb", "#2f6fb0"),
    "numba": ("#fdebd3", "#b8650a"),
    "onnxruntime": ("#dcf3e6", "#1d7f4e"),
    "catalyst": ("#fbf5cc", "#857400"),
    "jvm": ("#fde4e1", "#b3372b"),
    "driver": ("#eee3f8", "#7a45ad"),
    "": ("#f6f7f9", "#697382"),
}
_PAD: Final = 10
_GAP: Final = 18
_LINE: Final = 16
_LETTER: Final = 7.3  # The width of one character of a 12 px monospace font.
_LEAF_WIDTH: Final = 440
_COLUMN_WIDTH: Final = 220
_MOST_WIDTH: Final = 900
_MOST_LINES: Final = 4
_MOST_NEIGHBOURS: Final = 12
_MOST_BOXES: Final = 100
_MOST_DEPTH: Final = 8


@dataclass(frozen=True, repr=False)
class Picture:
    """Steps between a graph's inputs and outputs. It prints as text and draws itself as SVG."""

    inputs: Sequence[Input]
    outputs: Mapping[str, Any]
    whole: Step

    def __repr__(self) -> str:
        return repr(self.whole)

    def svg(self) -> str:
        """The picture as an SVG document."""
        folds = (_collapse_step(self.whole, depth) for depth in range(_MOST_DEPTH, -1, -2))
        whole = next(fold for fold in folds if len(list(fold.walk())) <= _MOST_BOXES)
        first = _end("inputs", {value.name: value for value in self.inputs})
        whole = replace(whole, steps=(first, *whole.steps, _end("outputs", self.outputs)))
        width = min(_MOST_WIDTH, max(_LEAF_WIDTH, _columns(whole) * 300) + 4 * _PAD)
        height, parts = _body(whole, 1, 1, width - 2, None)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height + 2:g}" '
            f'viewBox="0 0 {width} {height + 2:g}" font-family="monospace" font-size="12" '
            f'fill="#1c2330">{"".join(parts)}</svg>'
        )

    _repr_svg_ = svg


def shown_types(named: Mapping[str, Any]) -> dict[str, str]:
    """The type of each value, or the outline of each Table."""
    return {k: str(v.type) if isinstance(v, Value) else tree.outline(v) for k, v in named.items()}


def _end(side: str, named: Mapping[str, Any]) -> Step:
    return Step(", ".join(map(": ".join, shown_types(named).items())) or "none", reason=side)


def _collapse_step(step: Step, depth: int) -> Step:
    """`step` down to `depth` levels, each with its branches and its busiest steps only."""

    def weight(i: int) -> tuple[float, ...]:
        inner, from_an_end = step.steps[i], min(i, len(step.steps) - 1 - i)
        return inner.rows or 0, bool(inner.steps), inner.seconds or 0, -from_an_end

    if depth < 0 and step.steps:
        return replace(step, label=f"{step.label}, with {_count(step.steps)} inside", steps=())
    shown = set(sorted(range(len(step.steps)), key=weight, reverse=True)[:_MOST_NEIGHBOURS])
    found: list[Step] = []
    for show, group in itertools.groupby(enumerate(step.steps), lambda pair: pair[0] in shown):
        run = [inner for _, inner in group]
        if show or (len(run) == 1 and not run[0].steps):
            found += (_collapse_step(inner, depth - 1) for inner in run)
        elif step.engine:
            rows = None if run[0].rows is None else sum(inner.rows or 0 for inner in run)
            label = " to ".join(dict.fromkeys([run[0].label, run[-1].label]))
            found.append(Step(label, steps=(Step(f"… {_count(run)}"),), rows=rows))
        else:
            found.append(Step(f"… {_count(run)} more"))
    return replace(step, steps=tuple(found))


def _count(steps: Sequence[Step]) -> str:
    return format_count(sum(bool(inner.engine) for step in steps for inner in step.walk()), "step")


def _columns(step: Step) -> int:
    """How many boxes would like to stand side by side."""
    inner = [_columns(child) for child in step.steps] or [1]
    return sum(inner) if step.engine else max(inner)


Drawn = tuple[float, list[str]]  # A height, and the elements.


def _body(step: Step, x: float, y: float, width: float, total: int | None) -> Drawn:
    """A body's steps in a column, under its name and its share of the rows."""
    title = ", ".join([step.label, *step.measures(total)])
    bottom, parts = _text(title, x, y + _PAD / 2, width, 'font-weight="bold"')
    if step.rows is not None and total and not step.repeats:
        bar = (x + _PAD, bottom + 5, width - 2 * _PAD)
        parts.append(_rectangle(*bar, 6, "#d5dae2", "none"))
        parts.append(_rectangle(*bar[:2], bar[2] * step.rows / total, 6, "#39465a", "none"))
        bottom += 10
    top = bottom + _PAD
    for i, inner in enumerate(step.steps or [Step("no work")]):
        if i:
            parts.append(_arrow(x + width / 2, top - _GAP))
        size = min(width - 2 * _PAD, _MOST_WIDTH if inner.steps else _LEAF_WIDTH)
        height, drawn = _box(inner, x + (width - size) / 2, top, size, step.inner_total(total))
        parts += drawn
        top += height + _GAP
    height = top - _GAP + _PAD - y
    return height, [_rectangle(x, y, width, height, "#ffffff", "#aab2bf"), *parts]


def _box(step: Step, x: float, y: float, width: float, total: int | None) -> Drawn:
    """A step in its engine's colour, with its bodies in rows."""
    fill, line = _COLOURS.get(step.engine, _COLOURS[""])
    caption = ", ".join([step.engine or step.reason, *step.measures(total)])
    bottom, parts = _text(caption, x, y + _PAD / 2, width, f'fill="{line}"')
    bottom, label = _text(step.label, x, bottom, width, 'font-weight="bold"' * bool(step.steps))
    parts += label
    for row in _rows(step.steps, width - _PAD):
        left, heights, room = x + _PAD, [], width - _PAD - len(row) * _COLUMN_WIDTH
        for body in row:
            size = _COLUMN_WIDTH + room * _columns(body) / sum(map(_columns, row))
            height, drawn = _body(body, left, bottom + _PAD, size - _PAD, total)
            parts += drawn
            heights.append(height)
            left += size
        bottom += _PAD + max(heights)
    height = bottom + _PAD - y
    tip = f"<title>{_escape_text(next(step.lines(total=total)))}</title>"
    return height, ["<g>", tip, _rectangle(x, y, width, height, fill, line), *parts, "</g>"]


def _rows(bodies: Sequence[Step], width: float) -> Iterator[list[Step]]:
    """As many bodies in each row as leave room for the branches inside them."""
    row: list[Step] = []
    for body in bodies:
        if row and sum(map(_columns, [*row, body])) * _COLUMN_WIDTH > width:
            yield row
            row = []
        row.append(body)
    if row:
        yield row


def _text(text: str, x: float, y: float, width: float, style: str) -> Drawn:
    """Wrapped lines from `y` down. Returns where they end."""
    letters = int((width - 2 * _PAD) / _LETTER)
    lines = textwrap.wrap(text, letters, max_lines=_MOST_LINES, placeholder=" …")
    return y + len(lines) * _LINE, [
        f'<text x="{x + _PAD:g}" y="{y + i * _LINE - 3:g}" {style}>{_escape_text(line)}</text>'
        for i, line in enumerate(lines, 1)
    ]


def _escape_text(text: str) -> str:
    # XML has no way to write most control characters.
    return escape("".join(c if c.isprintable() else "\ufffd" for c in text))


def _rectangle(x: float, y: float, width: float, height: float, fill: str, line: str) -> str:
    return (
        f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" rx="4" '
        f'fill="{fill}" stroke="{line}"/>'
    )


def _arrow(x: float, y: float) -> str:
    return f'<path d="M{x:g} {y:g}v{_GAP - 1}m-4 -6l4 6l4 -6" fill="none" stroke="#697382"/>'
