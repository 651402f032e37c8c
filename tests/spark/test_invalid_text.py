"""Bytes of a string that are not UTF-8 read as Python's decoder reads them, on every engine."""

import random

import pytest

import bigops as bo
from tests.spark.helpers import ENGINES, cells, frame

_rng = random.Random(0)
_BYTES = b"aaaa\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
RAW = [b"", "né".encode(), b"n\xe9", b"n\xe8", b"\xed\xa0\x80", "\U0001f600".encode()[:3]]
RAW += [b"a" * at + b"\xe9" + b"a" * (size - at) for size in range(26) for at in range(size + 1)]
RAW += [bytes(_rng.choices(_BYTES, k=_rng.randint(1, 6))) for _ in range(1000)]
READ = [raw.decode(errors="replace") for raw in RAW]
word, words = bo.Input("word", "string"), bo.Input("words", "string", (2,))


@pytest.fixture(scope="module")
def texts(spark):
    df = frame(spark, "raw binary", RAW).selectExpr("i", "string(raw) AS word")
    return df.selectExpr("*", "array('', word) AS words")


@pytest.mark.parametrize("engine", ENGINES)
def test_scalars_and_arrays_are_repaired_alike_on_the_oldest_spark_too(texts, engine):
    graph = bo.Graph([word, words], {"a": word, "b": words[1], "same": word == "n\ufffd"})
    scored = graph.transform(texts, engine=engine).selectExpr("i", "hex(a) a", "hex(b) b", "same")
    right = [text.encode().hex().upper() for text in READ]
    assert cells(scored, "a", "b", "same") == [right, right, [text == "n\ufffd" for text in READ]]


def test_lookups_hashes_and_udfs_in_java_see_the_repaired_text(texts):
    known = list(dict.fromkeys(READ))
    code = bo.lookup(word, known, list(range(len(known))), -1)
    graph = bo.Graph([word], {"code": code, "hash": bo.ops.CategoricalColHashBucket(999)(word)})
    scored = graph.transform(texts, engine="jvm").withColumn("again", graph.udf("code")("word"))
    codes, hashes, again = cells(scored, "code", "hash", "again")
    assert codes == again == [known.index(text) for text in READ]
    assert hashes == [row.tolist() for row in graph.run({"word": READ})["hash"]]


@pytest.mark.parametrize("engine", ["catalyst", "jvm", "auto"])
def test_keys_that_read_the_same_are_one_group(texts, engine):
    i = bo.Input("i", "float64")
    graph = bo.Graph([word, i], {"y": bo.rows.mean(i, by=word)})
    frozen = graph.freeze(texts.where("i < 6"), engine=engine)
    assert cells(frozen.transform(texts.where("i < 6")), "y") == [0, 1, 2.5, 2.5, 4, 5]
