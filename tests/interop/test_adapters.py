"""Each kind of attribute adapter that ND4J has, and what a Rule does with them."""

import numpy as np
import pytest

import bigops as bo
from bigops import ops
from bigops.core.errors import ModelError
from bigops.core.leaves import constant, constant_value
from bigops.interop import adapters as a
from bigops.interop.tensorflow import dtype_of, spatial

FILTER = constant(np.zeros((2, 3, 4, 5), "float32"))
NCHW = a.equals("data_format", "NCHW", "NHWC")
HEIGHT = a.depending_on(NCHW, {True: a.element("strides", 2), False: a.element("strides", 1)})
KERNEL = a.depending_on(NCHW, {True: a.input_size(0, 2), False: a.input_size(0, 0)})


def source(*inputs, **attributes):
    return a.SourceNode("Op", "node", attributes, inputs, constant_value)


@pytest.mark.parametrize(
    ("adapter", "attributes", "expected"),
    [
        (a.flag("exclusive"), {"exclusive": 1}, True),
        (a.flag("exclusive"), {}, False),
        (dtype_of("DstT"), {"DstT": 19}, "float16"),
        (dtype_of("DstT"), {"DstT": 9}, "int64"),
        (a.equals("padding", "SAME"), {"padding": "SAME"}, True),
        (a.equals("padding", "SAME"), {"padding": "SAME_UPPER"}, False),
        (a.differs("padding", "VALID"), {"padding": "SAME"}, True),
        (a.differs("padding", "VALID", "VALID"), {}, False),
        (a.element("rates", 2), {"rates": [1, 5, 7, 1]}, 7),
        (a.element("strides", 1, 0), {"strides": [4]}, 4),
        (a.element("strides", 1, 0), {"strides": [4, 6]}, 6),
        (a.element("strides", 1, 0, threshold=3), {"strides": [4, 6]}, 4),
        (HEIGHT, {"strides": [1, 5, 7, 9]}, 5),
        (HEIGHT, {"strides": [1, 5, 7, 9], "data_format": "NCHW"}, 7),
        (a.input_size(0, 1), {}, 3),
        (KERNEL, {}, 2),
        (KERNEL, {"data_format": "NCHW"}, 4),
        (spatial("strides"), {"strides": [1, 2, 3, 1]}, [2, 3]),
        (spatial("strides"), {"strides": [1, 1, 2, 3], "data_format": "NCHW"}, [2, 3]),
        (a.choice("mode", {"REFLECT": "mirror"}), {"mode": "REFLECT"}, "mirror"),
        (a.attribute("alpha", 2, float), {}, 2.0),
        (a.constant_input(1), {}, [0, -1]),
        (a.constant_input(2, None), {}, None),
        (a.fixed("first"), {}, "first"),
    ],
)
def test_an_adapter_gives_its_field_and_notes_what_it_read(adapter, attributes, expected):
    found = adapter(node := source(FILTER, constant([0, -1]), **attributes))
    assert isinstance(adapter, a.AttributeAdapter)
    assert (found, type(found)) == (expected, type(expected))
    assert node.read >= attributes.keys()


@pytest.mark.parametrize(
    ("adapter", "attributes", "message"),
    [
        (a.attribute("axis"), {}, "'axis' is missing"),
        (dtype_of("DstT"), {"DstT": 8}, "Unsupported tensor type complex64"),
        (
            a.choice("mode", ["a", "b"]),
            {"mode": "c"},
            r"mode='c' is not supported, only \['a', 'b'",
        ),
        (a.element("rates", 2), {"rates": [1]}, "has no item 2"),
        (
            a.depending_on(a.attribute("layout"), {"NHWC": a.fixed(1)}),
            {"layout": "X"},
            "'X' is not",
        ),
        (spatial("strides"), {"strides": [1, 2, 3, 2]}, "across the batch or the channels"),
        (a.constant_input(0), {}, "input 0 must be a constant"),
    ],
)
def test_an_adapter_refuses_what_it_cannot_map(adapter, attributes, message):
    with pytest.raises(ModelError, match=message):
        adapter(source(bo.Input("x", "int64"), **attributes))


def test_a_rule_fills_an_operations_fields_and_passes_the_other_inputs():
    x = bo.Input("x", "int64", (3,))
    rule = a.Rule(ops.TopK, ["sorted"], k=a.constant_input(1), increase=a.differs("largest", 1))
    values, _ = rule(source(x, constant(2), largest=0, sorted=1))
    assert bo.Graph([x], {"y": values}).run({"x": [[5, 9, 1]]})["y"].tolist() == [[1, 5]]
    with pytest.raises(ModelError, match=r"no adapter reads the attributes \['axis'\]"):
        rule(source(x, constant(2), largest=0, axis=0))
