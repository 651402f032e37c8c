from pathlib import Path

import pytest

import bigops as bo

pytestmark = pytest.mark.usefixtures("spark")


def test_a_model_of_text_takes_the_one_column_of_sentences_or_says_what_to_pass(bigops):
    text = bo.Input("text", "string")
    bo.Graph([text], {"same": text}).save("text.bigops")
    Path("one.csv").write_text("id,user,Review\n1,Ann Lee,I loved it a lot\n")
    assert "The text is the column 'Review'" in bigops("run text.bigops one.csv out.csv -k id")
    assert Path("out.csv").read_text() == "id,same\n1,I loved it a lot\n"
    Path("two.csv").write_text("id,title,full body\n1,A fine old film,I loved it a lot\n")
    assert "--input text=title or 'text=full body'" in bigops.fails("run text.bigops two.csv out")


def test_every_absent_column_is_named_at_once(bigops):
    a, b, c = (bo.Input(name, "float64") for name in ("a", "b*", "c"))
    bo.Graph([a, b, c], {"y": a + b + c}).save("sum.bigops")
    Path("in.csv").write_text("b1,c\n1,2\n")
    assert "Also missing: 'b*'." in bigops.fails("run sum.bigops in.csv out")


def test_one_field_of_a_struct_feeds_inputs_of_two_types(bigops):
    n, s = bo.Input("n", "int64"), bo.Input("s", "string")
    bo.Graph([n, s], {"next": n + 1, "bond": s == "007"}).save("two.bigops")
    Path("in.jsonl").write_text('{"agent": {"id": "007"}}\n')
    bigops("run two.bigops in.jsonl out.csv -k '' -i n=agent.id -i s=agent.id")
    assert Path("out.csv").read_text() == "next,bond\n8,true\n"
