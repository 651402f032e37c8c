from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

import bigops as bo
from bigops.explain.picture import Picture
from bigops.explain.steps import Step


@dataclass
class Box:
    left: float
    top: float
    right: float
    bottom: float
    fill: str

    def holds(self, x, y):
        return self.left <= x <= self.right and self.top <= y <= self.bottom


class Drawing:
    def __init__(self, svg):
        self.root = ElementTree.fromstring(svg)
        self.texts = self.root.findall(".//{*}text")
        self.lines = [text.text for text in self.texts]
        self.boxes = []
        for rect in self.root.findall(".//{*}rect"):
            x, y, width, height = (float(rect.get(key)) for key in ("x", "y", "width", "height"))
            self.boxes.append(Box(x, y, x + width, y + height, rect.get("fill")))

    def around(self, text):
        """The innermost box in which a text element, or the one with this text, starts."""
        text = self.texts[self.lines.index(text)] if isinstance(text, str) else text
        return [b for b in self.boxes if b.holds(float(text.get("x")), float(text.get("y")))][-1]


def drawn(*steps):
    return Drawing(Picture([], {}, Step("graph", steps=steps)).svg())


def test_names_stay_text():
    x = bo.Input("</text><script>\0", "int64")
    drawing = Drawing(bo.Graph([x], {'"&<b>': x + 1})._repr_svg_())
    assert {"</text><script>\ufffd: int64[]", '"&<b>: int64[]'} <= set(drawing.lines)
    tags = {element.tag.partition("}")[2] for element in drawing.root.iter()}
    assert tags == {"svg", "g", "title", "rect", "text", "path"}


def test_each_engine_has_its_colour():
    engines = ["numpy", "numba", "onnxruntime", "catalyst", "driver"]
    drawing = drawn(*(Step("add", engine) for engine in engines))
    assert len({drawing.around(name).fill for name in [*engines, "inputs"]}) == 6


def test_a_profile_shows_branches_side_by_side_with_their_share_of_the_rows(spark):
    k = bo.Input("id", "int64")
    graph = bo.Graph([k], {"y": bo.cond(k < 3, lambda: bo.take([5, 6, 7], k), lambda: 100 // k)})
    drawing = Drawing(graph.profile(spark.range(12, numPartitions=2))._repr_svg_())
    outer, then, other = map(drawing.around, ["if", "then, 3 rows (25.0%)", "else, 9 rows (75.0%)"])
    assert outer.left < then.left < then.right < other.left < other.right < outer.right
    assert outer.top < then.top == other.top < other.bottom < outer.bottom
    work = drawing.around("gather")
    assert then.holds(work.left, work.top) and then.holds(work.right, work.bottom)
    bars = [box.right - box.left for box in drawing.boxes if box.bottom - box.top < 10]
    assert [bars[1] / bars[0], bars[3] / bars[2]] == pytest.approx([0.25, 0.75], abs=1e-3)


def branching(*bodies):
    cases = (Step(f"case {i}", steps=(body,)) for i, body in enumerate(bodies))
    return Step("switch", "numpy", steps=tuple(cases))


def nested(depth, ways):
    return branching(*[nested(depth - 1, ways)] * ways) if depth else Step("x" * 500, "numba")


@pytest.mark.parametrize(
    "steps",
    [[nested(1, 2)] * 200, [nested(1, 200)], [nested(60, 1)], [nested(9, 2)]],
    ids=["long", "wide", "deep", "bushy"],
)
def test_a_large_graph_is_folded_and_its_text_stays_in_its_boxes(steps):
    drawing = drawn(*steps)
    assert float(drawing.root.get("width")) <= 900 and len(drawing.boxes) <= 110
    assert any(" step" in line for line in drawing.lines)
    for text in drawing.texts:
        # Monospace letters are 0.6 of the font's size wide.
        end = float(text.get("x")) + 0.6 * 12 * len(text.text)
        assert drawing.around(text).holds(end, float(text.get("y")) + 3)
