"""One table of every operation: the module, its entries, and an oracle for one row."""

import math
import operator
from dataclasses import dataclass

import numpy as np
import scipy.special

import bigops as bo
from bigops import T, nn, ops
from tests.ops import oracles

ROWS = 5
rng = np.random.default_rng(0)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    dtype: str
    shape: tuple
    rows: list


COLUMNS = []


def column(dtype, shape, rows=None):
    if rows is None:
        rows = rng.normal(size=(ROWS, *shape))
    kind = object if dtype in ("string", "bytes") else dtype
    COLUMNS.append(Column(f"c{len(COLUMNS)}", dtype, shape, [np.array(r, kind)[()] for r in rows]))
    return COLUMNS[-1]


odd = column("float64", (), [np.nan, np.inf, -0.0, 2.5, -7.5])
other = column("float64", (), [np.nan, 3.0, 0.0, 2.5, 2.0])
real = column("float64", (), [0.3, 1e-9, 4.5, 17.5, -2.5])
single = column("float32", (), [0.5, 1.5, -2.5, 18, 70])
i = column("int64", (), [-7, 7, 2**62 + 1, 0, -9])
j = column("int64", (), [2, -2, 2**62, 5, -9])
small = column("int32", (), [0, 2, 1, 3, 2])
count = column("int64", (), [1, 6, 27, 3, 2])
p = column("bool", (), [True, True, False, False, True])
q = column("bool", (), [True, False, True, False, False])
v, w = column("float32", (3,)), column("float32", (3,))
m, n = column("float64", (2, 3)), column("float64", (2, 3))
cube = column("float64", (2, 2, 3))
flags = column("bool", (2, 3), rng.random((ROWS, 2, 3)) < 0.6)
ragged = column("float64", (None,), [[3, 1], [2, 9, 9, 4], [5, 6, 7], [1, 1], [0, -1, 8]])
segments = column("int32", (None,), [[0, 0], [0, 2, 2, 3], [1, 1, 1], [0, 1], [0, 1, 4]])
ids = column("int32", (None,), [[2, 0, 2], [], [1, -1], [0], [1, 1, 2, 0]])
classes = column("int64", (2,), rng.integers(0, 3, (ROWS, 2)))
size = column("int32", (2,), [[1, 1], [2, 3], [7, 2], [4, 5], [2, 3]])
widths = column("int32", (2, 2), rng.integers(0, 3, (ROWS, 2, 2)))
image = column("float32", (1, 4, 5, 2))
kernel = column("float32", (2, 3, 2))
colours = column("string", (), ["red,blue", "", "café,,日本語,,", ",", "pink,\U0001f600,green"])
sizes = column("string", (), ["S,L", "M", "S", "L", "XL,,S"])
cells = column("string", (2,), [["a,b", "c"], ["", ","], ["a", "a,,a"], ["é", "b"], ["x", "y"]])
sparse = column("string", (), ["3:0.5,0:2", "", "1:1e3,1:7", "2:-1,", "0:0.1"])
raw = column("bytes", (), [b"tensor", b"", b"\xff\x00\xfe\x00", b"ab", b"flows"])
FILTER = rng.normal(size=(2, 3, 2, 2)).astype(np.float32)
WORDS = ["red", "green", "blue", "日本語"]
EDGES = np.linspace(-5, 80, 200)


def f32(x):
    return np.float32(x)


def chain(x):
    return np.sqrt(np.abs(x * 2 + 1)) / 3 - 1


def truncated(a, b):
    return np.int64(abs(int(a)) // abs(int(b)) * (1 if (a < 0) == (b < 0) else -1))


def routed(x, keep):
    no, yes = ops.Switch()(x, keep)
    return ops.Merge()(no - 1, yes * 2)


def collatz(k, steps):
    return bo.where(k % 2 == 0, k // 2, 3 * k + 1), steps + 1


@ops.operation(shape=lambda shape: shape[:-1])
def median(x):
    return np.median(x, axis=-1)


# Each line is (module, entries, oracle). A Column differs by row, and anything else is a constant.
CASES = [
    (ops.Equal(), [odd, other], operator.eq),
    (ops.Equal(), [colours, ""], lambda a, b: np.bool_(a == b)),
    (ops.NotEqual(), [odd, other], operator.ne),
    (ops.NotEqual(), [raw, b"ab"], lambda a, b: np.bool_(a != b)),
    (ops.Greater(), [i, j], operator.gt),
    (ops.GreaterEqual(), [odd, other], operator.ge),
    (ops.Less(), [m, n], operator.lt),
    (ops.LessEqual(), [odd, other], operator.le),
    (ops.ApproximateEqual(9.5), [odd, other], lambda a, b: abs(a - b) < 9.5),
    (ops.ApproximateEqual(5), [i, j], lambda a, b: np.bool_(abs(int(a) - int(b)) < 5)),
    (ops.LogicalAnd(), [p, q], operator.and_),
    (ops.LogicalOr(), [p, q], operator.or_),
    (ops.LogicalNot(), [p], np.logical_not),
    (ops.IsFinite(), [odd], np.isfinite),
    (ops.IsInf(), [odd], np.isinf),
    (ops.IsNan(), [odd], np.isnan),
    (ops.Select(), [p, v, w], lambda c, a, b: a if c else b),
    (ops.Select(), [q, T(i, odd), T(j, real)], lambda c, a, b: a if c else b),
    (ops.Ceil(), [odd], np.ceil),
    (ops.Floor(), [odd], np.floor),
    (ops.Round(), [odd], np.round),
    (ops.Rint(), [single], np.rint),
    (ops.Sign(), [odd], np.sign),
    (ops.Exp(), [real], math.exp),
    (ops.Expm1(), [real], math.expm1),
    (ops.Inv(), [other], lambda x: 1 / x),
    (ops.Erf(), [real], math.erf),
    (ops.Erfc(), [real], math.erfc),
    (ops.Lgamma(), [real], math.lgamma),
    (ops.Digamma(), [real], scipy.special.psi),
    (ops.Cast("int16"), [real], lambda x: np.int16(int(x))),
    (ops.Maximum(), [odd, other], np.maximum),
    (ops.Minimum(), [m, cube], np.minimum),
    (ops.FloorDiv(), [i, j], lambda a, b: np.int64(int(a) // int(b))),
    (ops.FloorMod(), [i, j], lambda a, b: np.int64(int(a) % int(b))),
    (ops.TruncateDiv(), [i, j], truncated),
    (ops.TruncateDiv(), [real, 2], lambda a, b: float(int(a / b))),
    (ops.Mod(), [i, j], lambda a, b: a - truncated(a, b) * b),
    (ops.Pow(), [v, 2], lambda a, _: a * a),
    (ops.SquaredDifference(), [cube, m], lambda a, b: (a - b) ** 2),
    (ops.All(), [flags, [-1]], lambda x, _: x.all(-1)),
    (ops.Any(True, False), [flags, [1]], lambda x, _: x.any(0, keepdims=True)),
    (ops.Sum(), [cube, [0, 2]], lambda x, _: x.sum((0, 2))),
    (ops.Sum(), [m, []], lambda x, _: x),
    (ops.Sum(axis=0), [ids], lambda x: x.sum(dtype=np.int64)),
    (ops.Max(keep_dims=True), [m, 1], lambda x, _: x.max(1, keepdims=True)),
    (ops.Prod(-1), [m], lambda x: x.prod(-1)),
    (ops.ArgMax(), [m, 1], lambda x, _: np.int32(x.argmax(1))),
    (ops.TopK(2), [ragged], lambda x: oracles.top_k(x, 2)),
    (ops.TopK(2, start_index=1, increase=True), [v], lambda x: oracles.top_k(x, 2, 1, True)),
    (ops.TopK(1, dim=0), [m], lambda x: (x.max(0)[None], np.int32(x.argmax(0))[None])),
    (ops.InTopK(2), [m, classes], lambda x, t: t != x.argmin(1)),
    (ops.SegmentSum(), [ragged, segments], oracles.segment_sum),
    (ops.SegmentSum(), [m, np.array([1, 1])], oracles.segment_sum),
    (ops.Rank(), [cube], lambda _: np.int32(3)),
    (ops.Gather(-1), [m, ids], lambda x, at: np.take(x, at, -1)),
    (ops.Gather(), [m, 1], lambda x, _: x[1]),
    (ops.Slice([1, 1], [1, -1]), [m], lambda x: x[1:, 1:]),
    (ops.Slice([1], [-1]), [ragged], lambda x: x[1:]),
    (ops.Tile(), [m, size], np.tile),
    (ops.Tile(), [v, [2]], np.tile),
    (ops.Pad(constant_value=7), [m, widths], lambda x, by: np.pad(x, by, constant_values=7)),
    (ops.Pad("REFLECT"), [v, [[2, 1]]], lambda x, by: np.pad(x, by, "reflect")),
    (ops.OneHot(), [ids, 3], lambda x, _: f32(x[:, None] == np.arange(3))),
    (ops.OneHot(0), [classes, 4, 5, -1], lambda x, *_: np.where(np.c_[:4] == x, 5, -1)),
    (ops.RangeOps(), [0, count, 4], np.arange),
    (ops.RangeOps(), [real, -3, -2.5], np.arange),
    (ops.BatchMatMul(adj_y=True), [cube, cube], lambda a, b: np.einsum("bik,bjk->bij", a, b)),
    (ops.BatchMatMul(adj_x=True), [m, n], lambda a, b: a.T @ b),
    (ops.L2Loss(), [m], lambda x: [np.linalg.norm(x) ** 2 / 2]),
    (ops.CrossEntropy(), [m, np.array([[0, 1, 0], [0.5, 0.2, 0.3]])], oracles.cross_entropy),
    (
        ops.DepthwiseConv2D(2, 1, 1, 0),
        [image, FILTER],
        lambda *a: oracles.depthwise(*a, 1, 2, 0, 1),
    ),
    (
        nn.Sequential(
            lambda t: T(bo.moveaxis(t[1], 3, 1), t[2]), ops.DepthwiseConv2D(data_format="NCHW")
        ),
        [image, FILTER],
        lambda *a: np.moveaxis(oracles.depthwise(*a, 1, 1, 0, 0), 3, 1),
    ),
    (
        ops.Dilation2D([1, 2, 1, 1], [1, 1, 2, 1], "same"),
        [image, kernel],
        lambda *a: oracles.dilation(*a, (2, 1), (1, 2), True),
    ),
    (ops.Dilation2D(), [image, kernel], lambda *a: oracles.dilation(*a, (1, 1), (1, 1), False)),
    (ops.ResizeBilinearOps(), [image, [7, 3]], lambda *a: oracles.resize(*a, False)),
    (ops.ResizeBilinearOps(True), [image, size], lambda *a: oracles.resize(*a, True)),
    (ops.RandomUniform(-1, 3, seed=5), [[4], i], lambda _, k: oracles.uniform(5, k, 4, -1, 3)),
    (ops.RandomUniform(2, 3, seed=6), [[], i], lambda _, k: oracles.uniform(6, k, 1, 2, 3)[0]),
    (
        ops.TruncatedNormal(1, 2, seed=7),
        [size, j],
        lambda s, k: oracles.truncated_normal(7, k, s.prod(), 1, 2).reshape(s),
    ),
    (ops.ModuleToOperation(nn.Tanh()), [real], math.tanh),
    (abs(ops.TensorOp() * 2 + 1).sqrt() / 3 >> ops.TensorOp() - 1, [v], chain),
    (ops.TensorOp(bo.floor) >= 1, [single], lambda x: f32(x >= 1)),
    (ops.SelectTensor(2, transformer=ops.TensorOp().t()), [v, m], lambda _, x: x.T),
    (median, [ragged], lambda x: (sorted(x)[len(x) // 2] + sorted(x)[(len(x) - 1) // 2]) / 2),
    (ops.BucketizedCol([0, 18, 65]), [single], lambda x: np.int32(np.digitize(x, [0, 18, 65]))),
    (ops.BucketizedCol(EDGES), [real], lambda x: np.int32(np.digitize(x, EDGES))),
    (ops.CategoricalColHashBucket(1000), [colours], lambda x: oracles.buckets(x, size=1000)),
    (
        ops.CategoricalColHashBucket(7, is_sparse=False),
        [cells],
        lambda x: oracles.padded([oracles.buckets(cell, size=7) for cell in x]),
    ),
    (ops.CategoricalColVocaList(WORDS), [colours], lambda x: oracles.lookup(x, WORDS)),
    (
        ops.CategoricalColVocaList(WORDS, ",", True),
        [colours],
        lambda x: oracles.lookup(x, WORDS, 1),
    ),
    (
        ops.CategoricalColVocaList(WORDS, num_oov_buckets=9),
        [colours],
        lambda x: oracles.lookup(x, WORDS, 9),
    ),
    (ops.CrossCol(99), [sizes, colours, sizes], lambda *x: oracles.buckets(*x, size=99)),
    (ops.IndicatorCol(4), [ids], lambda x: f32(np.bincount(x[x >= 0], minlength=4))),
    (ops.IndicatorCol(4, False), [ids], lambda x: f32(np.isin(range(4), x))),
    (ops.Kv2Tensor(), [sparse, 4], oracles.pairs),
    (ops.MkString(), [ragged], lambda x: ",".join(f"{item:.1f}" for item in x)),
    (ops.MkString(" | "), [widths], lambda x: [f"{a} | {b}" for a, b in x]),
    (ops.Substr(), [raw, small, 3], lambda x, at, length: x[at : at + length]),
    (ops.Substr(), [sizes, 0, small], lambda x, _, length: x[:length]),
    (ops.If(nn.ReLU(), nn.Tanh()), [p, real], lambda c, x: max(x, 0.0) if c else math.tanh(x)),
    (
        ops.Condition(bo.negative, bo.square, "greater", (1,)),
        [ragged, [5]],
        lambda x, _: -x if x[1] > 5 else x * x,
    ),
    (
        ops.Case([bo.negative, bo.abs, bo.square], bo.floor),
        [small, real],
        lambda k, x: [-x, abs(x), x * x, np.floor(x)][k],
    ),
    (nn.Sequential(lambda t: routed(*t)), [real, p], lambda x, c: x * 2 if c else x - 1),
    (ops.While(lambda k, _: k > 1, collatz), [count, 0], lambda k, _: oracles.collatz_steps(k)),
    (ops.Assert(), [[True], real], lambda _, x: x),
    (ops.MaximumBp("both"), [real, 4.5, real], lambda a, b, g: (g * (a >= b), g * (b >= a))),
    (
        ops.IfDerivative(bo.sin, bo.square),
        [p, real, 1.0],
        lambda c, x, _: np.cos(x) if c else 2 * x,
    ),
    (ops.CAddTable(), [m, n, cube], lambda a, b, c: a + b + c),
    (ops.CAveTable(), [i, j], lambda a, b: (int(a) + int(b)) / 2),
    (ops.CMulTable(), [real, other, odd], lambda a, b, c: a * b * c),
    (ops.CMaxTable(), [v, w, 0], lambda a, b, _: np.max([a, b, 0 * a], 0)),
    (ops.CMinTable(), [i, j], min),
    (ops.CSubTable(), [v, w], operator.sub),
    (ops.CDivTable(), [odd, other], operator.truediv),
    (ops.JoinTable(0), [ragged, ragged], lambda a, b: [*a, *b]),
    (ops.JoinTable(0, 1), [m, n], lambda *x: np.hstack(x)),
    (ops.Pack(1), [v, w], lambda *x: np.transpose(x)),
    (ops.SplitTable(1), [m], lambda x: tuple(x.T)),
    (ops.SplitTable(0, keep_dim=True), [m], lambda x: (x[:1], x[1:])),
    (ops.SelectTable(-1), [i, p, sizes], lambda *x: x[-1]),
    (ops.NarrowTable(2, -1), [i, p, sizes], lambda *x: x[1:]),
    (ops.FlattenTable(), [i, T(p, T(v))], lambda a, b: (a, b[0], b[1][0])),
    (ops.DotProduct(), [v, w], np.dot),
    (ops.CosineDistance(), [v, w], lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b)),
    (ops.MM(trans_b=True), [m, n], lambda a, b: a @ b.T),
    (ops.MV(trans=True), [cube, np.eye(2)], lambda a, b: np.einsum("bij,bi->bj", a, b)),
    (ops.Sequential(ops.Exp()).add(ops.Inv()), [real], lambda x: math.exp(-x)),
    (ops.ConcatTable(ops.Sign(), ops.IsNan()), [odd], lambda x: (np.sign(x), np.isnan(x))),
    (ops.Concat(1).add(ops.Floor()).add(bo.abs), [m], lambda x: np.c_[np.floor(x), abs(x)]),
    (ops.ParallelTable(ops.Exp(), ops.CAddTable()), [m, T(v, w)], lambda a, b: (np.exp(a), sum(b))),
    (ops.MapTable(ops.Sign()), [i, v], lambda *x: tuple(map(np.sign, x))),
]
