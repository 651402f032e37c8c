"""Writing GraphDefs by hand."""

from pathlib import Path

import numpy as np

from bigops.interop.tensorflow import protos

ARCHIVE = Path(__file__).with_name("recorded.zip")
CODES = {dtype: code for code, dtype in protos.DTYPES.items()}


def shape_of(sizes):
    if sizes is None:
        return {"unknown_rank": True}
    return {"dim": [{"size": -1 if size is None else size} for size in sizes]}


def _attr(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {"list": {"i": value}}
    if isinstance(value, str):
        return {"s": value.encode()}
    return {{bool: "b", int: "i", float: "f"}[type(value)]: value}


def node(name, op, *inputs, **attrs):
    entries = [{"key": key, "value": _attr(value)} for key, value in attrs.items()]
    return {"name": name, "op": op, "input": inputs, "attr": entries}


def placeholder(name, shape=(None, 2), code=CODES["float32"]):
    return node(name, "Placeholder", dtype={"type": code}, shape={"shape": shape_of(shape)})


def const(name, value, dtype="float32"):
    array = np.asarray(value, dtype)
    tensor = {"dtype": CODES[dtype], "shape": shape_of(array.shape), "content": array.tobytes()}
    return node(name, "Const", value={"tensor": tensor})


def named(function):
    return {"func": {"name": function}}


def call(name, function, *inputs):
    return node(name, "PartitionedCall", *inputs, f=named(function))


def function(name, params, nodes, results):
    signature = {
        "name": name,
        "input_arg": [{"name": param} for param in params],
        "output_arg": [{"name": f"out{i}"} for i in range(len(results))],
    }
    returns = [{"key": f"out{i}", "value": result} for i, result in enumerate(results)]
    return {"signature": signature, "node": nodes, "ret": returns}


def graph_bytes(nodes, functions=()):
    return protos.message("GraphDef")(
        node=nodes, library={"function": functions}
    ).SerializeToString()
