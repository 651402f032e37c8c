"""Cases for the operators, many to a model."""

import itertools

import numpy as np
import tensorflow as tf
from kinds import case, floats, ints, saved, texts, weights

raw = tf.raw_ops
ODD = [0.0, -0.0, 0.5, -1.5, 2.5, 3.0, -7.0, 40.0, np.inf, -np.inf, np.nan]
WORDS = [
    "",
    "a",
    "Hello,  World!",
    " é b\u00a0c\t",
    "a,b,,c",
    "x" * 20,
    "The cat sat" * 4,
    "É" * 70,
]


@case(floats(12, pool=ODD))
def unary(x):
    names = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Inv IsFinite
    IsInf IsNan Lgamma Log Log1p Neg Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square
    Tan Tanh OnesLike ZerosLike""".split()
    return [getattr(raw, name)(x=x) for name in names]


@case(floats(2, 4))
def activations(x):
    x = 4 * x
    names = "Elu LeakyRelu Relu Relu6 Selu Softplus Softsign".split()
    labels = tf.nn.softmax(x[:, 1])
    return [
        *(getattr(raw, name)(features=x) for name in names),
        tf.nn.leaky_relu(x, 1.5),
        tf.nn.softmax(x, 1),
        tf.nn.log_softmax(x),
        tf.nn.gelu(x),
        tf.nn.silu(x),
        tf.nn.l2_loss(x),
        tf.math.digamma(abs(x) + 1),
        raw.SoftmaxCrossEntropyWithLogits(features=x[:, 0], labels=labels),
        raw.SparseSoftmaxCrossEntropyWithLogits(features=x[:, 0], labels=tf.argmax(labels, 1)),
        raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0),
        raw.FakeQuantWithMinMaxArgs(inputs=x, min=-3.1, max=4.0, num_bits=4),
        raw.FakeQuantWithMinMaxVars(inputs=x, min=0.5, max=4.0, narrow_range=True),
        raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=[-1.0, -2, -3, 0], max=[1.0, 5, 0, 2]),
        raw.Snapshot(input=raw.PreventGradient(input=tf.stop_gradient(tf.guarantee_const(x)))),
        raw.PlaceholderWithDefault(input=x, shape=None),
    ]


@case(floats(3, 1, pool=[*ODD[2:8], 0.0]), floats(1, 4, pool=[*ODD[2:8], 0.0]))
def binary(x, y):
    names = """
    Add AddV2 Sub Mul Div RealDiv DivNoNan MulNoNan Xdivy Xlogy Xlog1py Maximum Minimum Pow
    SquaredDifference Equal NotEqual Less LessEqual Greater GreaterEqual FloorDiv FloorMod Mod
    TruncateMod Atan2""".split()
    both = x + 0 * y
    return [
        *(getattr(raw, name)(x=x, y=y) for name in names),
        tf.add_n([x, x * x, x]),
        raw.ApproximateEqual(x=both, y=y + 0 * x, tolerance=1.0),
        (x > 0) & (y > 0) | ~(x < y),
        raw.Select(condition=x[0, :, 0] > 0, x=both[0], y=-both[0]),
        tf.where(x > y, x, y),
    ]


@case(ints(6), ints(6, pool=[-3, -2, 1, 2, 40]))
def integers(x, y):
    names = """Div FloorDiv FloorMod Mod TruncateDiv TruncateMod BitwiseAnd BitwiseOr BitwiseXor
    LeftShift RightShift""".split()
    casts = [tf.cast(x * 100, dtype) for dtype in ("int8", "uint8", "int16", "bool", "float16")]
    return [
        *(getattr(raw, name)(x=x, y=y) for name in names),
        *casts,
        tf.cast(tf.cast(x, "float64") / 2, "int64"),
        tf.bitwise.invert(x),
        [reduce(x, 1) for reduce in (tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_min)],
        tf.range(y[0, 0], y[0, 0] + 7, abs(y[0, 1])),
        tf.constant([1.5, 2], "float16", [2]) * casts[-1][:, :2],
        tf.constant([1, 2], shape=[2]) + tf.constant(7, shape=[3, 2]) * x[0, 0],
    ]


@case(floats(-2, 3))
def reductions(x):
    reducers = (tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max, tf.reduce_min)
    flags = list(itertools.product([False, True], repeat=2))
    return [
        [
            reduce(x, axis, keep)
            for reduce in reducers
            for axis, keep in [(None, False), ([1, -1], True)]
        ],
        tf.reduce_sum(x, []),
        tf.reduce_max(x[:, 2:], 1),
        tf.reduce_all(x > -1, 1),
        tf.reduce_any(x > 1),
        tf.math.reduce_euclidean_norm(x, 2),
        tf.reduce_logsumexp(x, 1),
        tf.argmax(x, 1),
        tf.argmin(x, -1, "int32"),
        [scan(x, 1, *flag) for scan in (tf.cumsum, tf.math.cumprod) for flag in flags],
        raw.LinSpace(start=x[0, 0, 0], stop=2.0, num=tf.shape(x)[1]),
        raw.LinSpace(start=x[0, 0, 0], stop=2.0, num=1),
        tf.range(0.5, 2.0, 0.4) * x[0, 0, 0],
        tf.matmul(x[0], x[0], transpose_a=True),
        tf.matmul(x, x, adjoint_b=True),
        raw.BatchMatMul(x=x, y=x, adj_x=True),
        raw.BatchMatMulV3(x=x, y=weights(3, 2), Tout="float32"),
        tf.einsum("bij,bkj->bki", x, 2 * x + 1),
        tf.tensordot(x, weights(3, 2, 2), 1),
    ]


@case(floats(-4, 6), ints(pool=[0, 1, 2, -1]))
def shapes(x, n):
    n, size = n[0], tf.shape(x)[1]
    return [
        [tf.shape(x, "int64"), tf.size(x), tf.rank(x) + n, raw.ShapeN(input=[x, x[0]])],
        tf.broadcast_dynamic_shape(tf.shape(x), [2, 1, 1]),
        [tf.fill([1, size], n), raw.Empty(shape=[size], dtype="int32", init=True)],
        [
            tf.reshape(x, [-1, 2, 3]),
            tf.reshape(x, [1, size, 2, -1]),
            tf.broadcast_to(x, [2, size, 6]),
        ],
        [
            tf.squeeze(x[:, :, :1]),
            tf.squeeze(tf.expand_dims(x, -1), [0]),
            tf.transpose(x, [0, 2, 1]),
        ],
        tf.ensure_shape(x, [None, None, 6]),
        tf.math.invert_permutation(tf.argsort(x[0, 0])),
        [tf.concat([x, 2 * x], -2), raw.Concat(concat_dim=2, values=[x, x]), tf.stack([x, -x], 2)],
        [tf.unstack(x, axis=2)[4], tf.split(x, 3, -1), tf.split(x, [1, -1, 2], 1)],
        tf.split(x, [n + 1, -1], 2),
        [tf.slice(x, [0, 1, 2], [-1, -1, 3]), tf.slice(x, [0, n + 1, 0], [1, 1, n + 1])],
        [x[:, ::-1, 1:5:2], x[..., None, -1], x[:, n], x[:, n:, :n], x[:, 9:-9:-2], x[:, n::-1]],
        [
            tf.pad(x, [[0, 0], [1, 2], [0, n + 1]], mode)
            for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ],
        tf.pad(x, [[0, 0], [0, 1], [2, 0]], constant_values=7),
        [tf.tile(x[:, :2], [1, n + 1, 2]), tf.reverse(x, [1, -1]), tf.roll(x, [n, -7], [1, 2])],
        tf.reverse_sequence(x[0], [0, 1, 2, 3, 4, n + 1], seq_axis=0, batch_axis=1),
        [tf.linalg.band_part(x, n, 1), tf.linalg.diag_part(x), tf.linalg.diag_part(x, k=-1)],
        [
            tf.linalg.diag(x[:, 0, :3]),
            tf.linalg.diag(x[:, :, 0], k=1, padding_value=2),
            tf.eye(size, 3),
        ],
        tf.linalg.set_diag(x[:, :3], x[:, 0, :2], k=-1),
        raw.MatrixSetDiag(input=raw.MatrixDiag(diagonal=x[:, 0]), diagonal=x[:, 1]),
        raw.MatrixDiagPart(input=x),
    ]


@case(floats(-4, 3), ints(-4, pool=range(3)), export=[saved])
def indexing(x, ids):
    rows, flat, pair = x[0], ids[0], tf.stack([ids[0], ids[0] // 2], -1)
    ranked, once = tf.sort(flat), [[0, 1], [3, 2]]
    segments = "Sum Prod Max Min".split()
    return [
        [
            tf.gather(x, flat, axis=2),
            tf.gather(x, ids, batch_dims=1),
            raw.Gather(params=rows, indices=ids),
        ],
        [
            tf.gather(x, ids, axis=2, batch_dims=1),
            tf.gather(x, ids[..., None], axis=2, batch_dims=-1),
        ],
        [
            tf.gather_nd(rows, pair),
            tf.gather_nd(x, ids[..., None], 1),
            tf.gather_nd(x, tf.zeros([2, 0], "int32")),
        ],
        tf.scatter_nd(pair, rows[:, 0], [3, 2]),
        [
            getattr(raw, f"TensorScatter{n}")(tensor=rows, indices=once, updates=rows[1, :2])
            for n in "Update Add Sub Max Min".split()
        ],
        raw.SparseToDense(
            sparse_indices=once, output_shape=[4, 3], sparse_values=rows[0, :2], default_value=1.0
        ),
        [
            tf.one_hot(ids - 1, 2),
            tf.one_hot(ids, 3, 5, -1, axis=1),
            tf.where(x > 0),
            tf.boolean_mask(rows, flat > 0),
        ],
        [tf.math.top_k(x, 2), tf.math.top_k(ids, flat[0] + 1), tf.sort(x, 1)],
        [tf.math.in_top_k(flat + 1, rows, 2), raw.InTopK(predictions=rows, targets=flat, k=1)],
        [tf.unique(flat), tf.unique_with_counts(flat, "int64"), raw.ListDiff(x=flat, y=[1, 5])],
        [tf.searchsorted(ranked[None], ids, side) for side in ("left", "right")],
        raw.Bucketize(input=tf.math.log(x), boundaries=[-1.0, 0.0, 0.5]),
        [
            getattr(raw, f"UnsortedSegment{n}")(data=rows, segment_ids=flat - 1, num_segments=3)
            for n in segments
        ],
        [
            getattr(raw, f"Segment{n}")(data=rows, segment_ids=2 * ranked)
            for n in [*segments, "Mean"]
        ],
        [
            f(rows, flat, ranked, count)
            for count in (None, 4)
            for f in (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
        ],
        [
            tf.math.bincount(flat, rows[:, 0], maxlength=2),
            tf.math.bincount(ids, axis=-1, binary_output=True),
        ],
        raw.Bincount(arr=ids, size=4, weights=tf.zeros([0])),
        tf.dynamic_partition(rows, flat, 3),
        tf.dynamic_stitch([[2, 0], 1], [rows[:2], rows[3]]),
        tf.dynamic_stitch(
            tf.dynamic_partition(tf.range(tf.size(flat)), flat, 3),
            tf.dynamic_partition(rows, flat, 3),
        ),
    ]


@case(ints(pool=[0, -1, 3, 2]), floats(pool=[1, 1, 1, np.inf]))
def failures(i, x):
    return tf.gather(weights(3, 2), i), tf.debugging.check_numerics(x, "x")


@case(floats(-5, -4, 2))
def convolutions(x):
    w, found, explicit = weights(3, 2, 2, 2), [], [[0, 0], [2, 0], [1, 3], [0, 0]]
    for padding, strides in itertools.product(["SAME", "VALID", explicit], [1, 2]):
        y = tf.nn.conv2d(x, w, [strides, 3], padding)
        z = tf.nn.depthwise_conv2d(x, w, [1, strides, strides, 1], padding)
        found += [y, z, tf.nn.conv2d_transpose(y, w, tf.shape(x), [strides, 3], padding)]
        found.append(
            tf.nn.depthwise_conv2d_backprop_input(
                tf.shape(x), w, z, [1, strides, strides, 1], padding
            )
        )
    volume, w3 = x[..., None], weights(2, 3, 1, 1, 2)
    deep = tf.nn.conv3d(volume, w3, [1, 2, 1, 1, 1], "SAME")
    return [
        *found,
        tf.nn.conv2d(x, w, 1, "SAME", dilations=[2, 3]),
        tf.nn.conv2d(x, weights(2, 2, 1, 4), 1, "VALID"),
        tf.nn.atrous_conv2d(x, w, 2, "SAME"),
        [deep, tf.nn.conv3d_transpose(deep, w3, tf.shape(volume), [1, 2, 1, 1, 1])],
    ]


@case(floats(-5, -4, 4))
def images(x):
    scale, offset, mean = weights(3, 4)
    stats = {"x": x, "scale": scale, "offset": offset, "mean": mean, "variance": abs(scale)}
    sampling = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    window, steps, small = [1, 3, 2, 1], [1, 2, 3, 1], x[..., :1]
    return [
        [
            pool(x, window, steps, p)
            for pool in (tf.nn.max_pool, tf.nn.avg_pool)
            for p in ("SAME", "VALID")
        ],
        [pool(x[..., None], 2, 3, "SAME") for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d)],
        tf.nn.max_pool(x, window, steps, [[0, 0], [1, 2], [0, 1], [0, 0]]),
        raw.MaxPoolV2(input=x, ksize=window, strides=steps, padding="SAME"),
        tf.image.extract_patches(x, window, steps, [1, 1, 2, 1], "SAME"),
        tf.extract_volume_patches(x[..., None], [1, 2, 2, 1, 1], [1, 3, 3, 3, 1], "VALID"),
        tf.nn.dilation2d(x, weights(2, 2, 4), steps, "SAME", "NHWC", [1, 2, 1, 1]),
        tf.nn.local_response_normalization(x[:, :2, :2], 1, 2.0, 0.5, 0.75),
        raw.FusedBatchNorm(**stats, is_training=False)[0][:, 0],
        [t[..., :1] for t in raw.FusedBatchNormV3(**stats, exponential_avg_factor=0.25)[:3]],
        [
            resize(images=small, size=size, **options)
            for resize in (raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic)
            for options, size in zip(
                sampling * 2, [[3, 7], [1, 6], [7, 3]] + [tf.shape(x)[1:3] // 2] * 3, strict=True
            )
        ],
        [tf.nn.depth_to_space(x[:, :2], 2), tf.nn.space_to_depth(x[:, :4, :2], 2)],
    ]


@case(floats(4, -4, -4))
def channels_first(x):
    """TensorFlow's CPU kernels take NCHW only through oneDNN."""
    layout, w = {"data_format": "NCHW"}, weights(3, 2, 4, 2)
    scale, offset, mean = weights(3, 4)
    y = tf.nn.conv2d(x, w, [1, 1, 2, 1], [[0, 0], [0, 0], [1, 0], [0, 2]], **layout)
    return [
        y,
        tf.nn.bias_add(x, scale, **layout),
        tf.nn.conv2d(x, w, [1, 1, 1, 2], "SAME", **layout),
        tf.nn.max_pool(x, [1, 1, 3, 2], [1, 1, 2, 1], "SAME", **layout),
        tf.nn.avg_pool(x, [1, 1, 3, 2], [1, 1, 2, 1], "SAME", **layout),
        raw.FusedBatchNormV3(
            x=x,
            scale=scale,
            offset=offset,
            mean=mean,
            variance=abs(scale),
            is_training=False,
            **layout,
        )[0],
    ]


@case(texts(-3, pool=WORDS), ints())
def strings(x, n):
    s, tokens = tf.strings, tf.strings.split(x[0])
    return [
        [s.lower(x), s.upper(x), s.lower(x, "utf-8"), s.upper(x, "utf-8"), s.strip(x)],
        [s.length(x), s.length(x, "UTF8_CHAR"), x == "a", tf.where(x == "", "none", x)],
        [s.regex_replace(x, r"(\w)[ ,]+", r"\1_", every) for every in (True, False)],
        raw.RegexReplace(input=x, pattern="[a-c]", rewrite=""),
        [s.regex_full_match(x, "a|x+"), raw.RegexFullMatch(input=x, pattern="a.*")],
        [s.join([x, "-", x], "+"), x + "!", s.as_string(n), s.as_string(n > 0)],
        [s.to_number(s.as_string(n) + ".5"), s.to_number(s.as_string(n), "int64")],
        [tokens.to_tensor("?"), tokens.to_tensor(shape=[2, 3]), tokens.row_lengths()],
        tf.strings.ngrams(tokens, [3, 1, 2], "_").to_tensor(),
        raw.StringSplitV2(input=x[0], sep=",", maxsplit=2),
        tf.RaggedTensor.from_row_splits(x[0], [0, 1, 1, tf.size(x)], validate=False).to_tensor(),
    ]


@case(ints(pool=range(4)))
def fingerprints(n):
    letters = "".join(map(chr, np.random.default_rng(0).integers(32, 127, 300)))
    sizes = [0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 50, 64, 65, 100, 128, 129, 192, 193, 300]
    words = tf.constant([[letters[:size], letters[::-1][:size] + "é"] for size in sizes])
    return tf.strings.to_hash_bucket_fast(words[:, n[0] % 2], 2**63 - 1)
