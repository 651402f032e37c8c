from pathlib import Path

import onnx

import bigops as bo


def save_onnx(nodes):
    opsets = '<ir_version: 9, opset_import: ["": 18, "acme": 1]>'
    text = f"{opsets} g (float[N, 3] x) => (float[N, 3] y) {{ {nodes} }}"
    onnx.save(onnx.parser.parse_model(text), "model.onnx")


def test_it_lists_an_onnx_model_and_draws_what_a_notebook_would(bigops):
    save_onnx("a = Relu(x) b = Add(a, x) y = Relu(b)")
    assert bigops("inspect model.onnx --plot pictures/model.svg").splitlines()[:7] == [
        "Format: ONNX",
        "Inputs:",
        "  x: float32[N, 3]",
        "Outputs:",
        "  y: float32[N, 3]",
        "Operators (3 nodes):",
        "  Relu 2, Add 1",
    ]
    assert Path("pictures/model.svg").read_text("utf-8") == bo.load("model.onnx")._repr_svg_()


def test_it_lists_every_unsupported_operator_and_fails(bigops):
    save_onnx("a = acme.Fold(x) y = acme.Spindle(a)")
    unsupported = bigops("inspect model.onnx", status=1).partition("Unsupported:")[2]
    assert "Fold" in unsupported and "Spindle" in unsupported


def test_a_saved_graph_may_have_any_name_and_sends_no_control_codes(bigops):
    x = bo.Input("\x1b[2Jx", "int8")
    bo.Graph([x], {"y": x * x}).save("saved.onnx")
    output = bigops("inspect saved.onnx")
    assert "  \\x1b[2Jx: int8[]\n" in output and "  multiply 1\n" in output


def test_what_it_cannot_read_or_draw_is_refused(bigops):
    Path("notes.onnx").write_text("not a model")
    assert "notes.onnx" in bigops.fails("inspect notes.onnx")
    assert "end its name in .svg" in bigops("inspect double.bigops --plot a.png", status=2)
