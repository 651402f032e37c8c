"""No option that is True or False takes another type for true."""

import inspect

import numpy as np
import pytest

import bigops as bo
from bigops.core.options import check_flags

X = bo.Input("x", "float32", (1, 4))
# What a callable needs besides its flags, by the parameter's name.
NEEDED = {"dtype": "int32", "kernel": (2,), "num": 2, "k": 1, "fea_len": 2, "voca_list": ["a"]}


def flags(item):
    return [p.name for p in inspect.signature(item).parameters.values() if p.annotation == "bool"]


CALLABLES = [
    getattr(package, name)
    for package in (bo.functional, bo.rows, bo.ops)
    for name in package.__all__
]
FLAGS = [(item, flag) for item in dict.fromkeys(CALLABLES) for flag in flags(item)]


@pytest.mark.parametrize(("item", "flag"), FLAGS, ids=lambda part: getattr(part, "__name__", part))
def test_every_flag_of_a_function_or_an_operation_is_checked(item, flag):
    needed = {
        p.name: NEEDED.get(p.name, X)
        for p in inspect.signature(item).parameters.values()
        if p.default is p.empty
    }
    with pytest.raises(bo.GraphError, match=f"{flag} is True or False, but got 'no'"):
        item(**{**needed, flag: "no"})


@pytest.mark.parametrize("wrong", ["False", "", ["head"], 2, 0.5, np.ones(1, bool), X])
def test_what_only_python_takes_for_a_boolean_is_refused(wrong):
    check_flags(a=True, b=False, c=0, d=1, e=np.True_, f=None)
    with pytest.raises(bo.GraphError, match="shuffle is True or False"):
        check_flags(shuffle=wrong)
