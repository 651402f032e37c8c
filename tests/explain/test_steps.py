import bigops as bo
from bigops.explain.steps import Step, steps


def outline(*inputs, y):
    return repr(Step("graph", steps=steps(bo.Graph(inputs, {"y": y})._function))).splitlines()


def test_plain_neighbours_are_one_step_and_branches_nest():
    k = bo.Input("k", "int64")
    y = bo.cond(k * k * k < 9, lambda: bo.switch(k, [lambda: -k, lambda: k]), lambda: k + 1)
    assert outline(k, y=y) == [
        "graph",
        "  2 x multiply, less [numpy]",
        "  if [numpy]",
        "    then",
        "      switch [numpy]",
        "        case 0",
        "          negative [numpy]",
        "        case 1",
        "    else",
        "      add [numpy]",
    ]


def test_dataset_values_and_their_branches_are_the_drivers():
    flag = bo.Input("flag", "bool")
    assert outline(flag, y=bo.cond(bo.rows.any(flag), lambda: flag, lambda: ~flag))[1:3] == [
        "  rows.any [driver: it reduces over all rows]",
        "  if [driver: decided once for all rows]",
    ]


def test_profiles_add_up_and_a_loops_shares_are_of_its_runs():
    def profile(rows, runs, taken):
        branch = Step("if", "numpy", steps=(Step("then", rows=taken),))
        loop = Step("while", "numpy", steps=(Step("body", "", "", (branch,), None, runs, True),))
        return Step("graph", steps=(loop,), seconds=0.25, rows=rows)

    assert repr(profile(100, 1500, 400) + profile(300, 500, 100)).splitlines() == [
        "graph, 400 rows, 500.0 ms",
        "  while [numpy]",
        "    body, 2,000 runs (5.0 a row)",
        "      if [numpy]",
        "        then, 500 rows (25.0%)",
    ]
