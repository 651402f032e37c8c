from pathlib import Path

import pytest

import bigops as bo
from bigops import nn, ops
from bigops.interop.adapters import Rule, constant_input, element
from bigops.interop.onnx import onnx_name, operation_for, register, registry
from bigops.interop.onnx.table import operator_table
from tests.interop.onnx.models import parse


@pytest.fixture(autouse=True)
def _rules_restored(monkeypatch):
    monkeypatch.setattr(registry.RULES, "_rules", dict(registry.RULES._rules))


@pytest.mark.parametrize(
    ("name", "operation"),
    [("Max", ops.Maximum), ("Equal", ops.Equal), ("Relu", nn.ReLU), ("Add", bo.add)],
)
def test_lookup_goes_both_ways(name, operation):
    assert operation_for(name) is operation
    assert onnx_name(operation) == name


def test_lookup_takes_an_instance_and_refuses_the_unknown():
    assert onnx_name(ops.Maximum()) == "Max"
    with pytest.raises(bo.ModelError, match="Foo"):
        operation_for("Foo")
    with pytest.raises(bo.ModelError, match="NotEqual"):
        onnx_name(ops.NotEqual)


def test_a_users_operator_imports_with_its_adapters():
    rule = Rule(lambda x, a, b: a * x + b, a=element("gains", 1), b=constant_input(1))
    register("Line", rule, "my")
    text = "(float[N] x) => (float[N] y) <float b = {1}> { y = my.Line<gains = [5.0, 3.0]>(x, b) }"
    assert bo.import_onnx(parse(text)).run({"x": [2]})["y"].tolist() == [7]
    with pytest.raises(bo.ModelError, match=r"no adapter reads the attributes \['bend'"):
        bo.import_onnx(parse(text.replace("<gains", "<bend = 1, gains")))


def test_a_rule_holds_from_its_opset_on():
    register("Relu", Rule(bo.negative), since=14)
    text = "(float[N] x) => (float[N] y) { y = Relu(x) }"
    assert [bo.import_onnx(parse(text, n)).run({"x": [2]})["y"][0] for n in (13, 14)] == [2, -2]


def test_only_a_rule_is_registered():
    with pytest.raises(bo.ModelError, match="takes a Rule"):
        register("Foo", bo.negative)


def test_the_table_in_the_docs_is_current():
    page = Path(__file__).parents[3] / "docs" / "onnx-operators.md"
    assert page.read_text() == operator_table(), f"python -m bigops.interop.onnx.table > {page}"
