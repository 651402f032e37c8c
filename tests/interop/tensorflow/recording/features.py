"""Models that start from raw data: encoded bytes, text and categories."""

import base64
import io
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from kinds import (
    case,
    floats,
    ints,
    keras2,
    keras3,
    saved,
    saved_v1,
    sharded,
    texts,
    v1,
    weights,
    with_assets_v1,
)
from PIL import Image

BOTH = [keras3, keras2]
TOWNS = ["Oslo", "Lyon", "", "Århus"]
SENTENCES = ["The cat, the DOG!", "", "Ünïcode cat", "dog  dog bird the the cat"]
WORDS = ["the", "cat", "dog"]


def example(**features):
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    listed = {key: {kinds[type(v[0])]: {"value": v}} for key, v in features.items()}
    return tf.train.Example(features={"feature": listed}).SerializeToString()


def picture(kind, mode="RGB", size=(9, 6)):
    ramp = np.add.outer(np.arange(size[1]) * 15, np.arange(size[0]) * 9)[..., None]
    image = Image.fromarray((ramp + np.array([0, 40, 90, 70])).astype("uint8"))
    image.convert(mode).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


EXAMPLES = [
    example(
        size=[1.5, 2.0], visits=[3], town=[b"Oslo"], tags=[b"cat", b"eel"], ids=[1, -(2**40), 3]
    ),
    example(size=[0.0, -1.0], other=[b"\xff"]),
    example(size=[4.0, 4.0], town=["Århus".encode()], tags=[b"dog"]) + example(visits=[9]),
    example(visits=[1]),
    example(size=[1.0]),
    example(size=[1, 2]),
    b"\x0a\x7fnot an example",
]
FEATURES = {
    "size": tf.io.FixedLenFeature([2], "float32"),
    "visits": tf.io.FixedLenFeature([], "int64", -1),
    "town": tf.io.FixedLenFeature([1], "string", ["?"]),
    "tags": tf.io.VarLenFeature("string"),
    "ids": tf.io.FixedLenSequenceFeature([], "int64", True),
}


def dense(x):
    if isinstance(x, tf.RaggedTensor):
        return x.to_tensor()
    return tf.sparse.to_dense(x) if isinstance(x, tf.SparseTensor) else x


@case(texts(pool=EXAMPLES), export=[saved], rows=len(EXAMPLES))
def examples(x):
    ragged = {"ids": tf.io.RaggedFeature("int64"), "visits": tf.io.RaggedFeature("int64")}
    parsed = [
        tf.io.parse_example(x, FEATURES),
        tf.io.parse_example(x, ragged),
        tf.io.parse_single_example(x[0], FEATURES),
    ]
    keys = {"sparse_keys": ["ids"], "sparse_types": ["int64"], "dense_keys": ["visits"]}
    defaults = {"dense_defaults": [tf.constant([0], "int64")], "dense_shapes": [[1]]}
    return [
        [dense(value) for found in parsed for value in found.values()],
        tf.raw_ops.ParseExample(serialized=x, names=[], **keys, **defaults),
        tf.raw_ops.ParseSingleExample(serialized=x[0], num_sparse=1, **keys, **defaults),
    ]


def vocabulary_file():
    (file := Path(tempfile.mkdtemp()) / "words.txt").write_text("the\ncat\ndog\n")
    return str(file)


@case(texts(pool=EXAMPLES[:3]), export=[with_assets_v1], rows=3)
def feature_columns(x):
    """What an Estimator exports."""
    c = tf.feature_column
    size, visits = c.numeric_column("size", 2), c.numeric_column("visits", 1, 0, tf.int64)
    tags = c.categorical_column_with_vocabulary_file("tags", vocabulary_file(), num_oov_buckets=2)
    town = c.categorical_column_with_vocabulary_list("town", TOWNS[:2])
    hashed = c.categorical_column_with_hash_bucket("ids", 5, tf.int64)
    bucket = c.bucketized_column(visits, [2, 5])
    wide = [tags, bucket, c.crossed_column([town, bucket, "tags"], 7)]
    deep = [size, c.indicator_column(town), c.embedding_column(tags, 2)]
    deep += [c.embedding_column(hashed, 2, "sqrtn"), c.indicator_column(wide[2])]
    parsed = tf.io.parse_example(x, c.make_parse_example_spec([*wide, *deep]))
    with v1.variable_scope("model", partitioner=v1.fixed_size_partitioner(2)):
        found = [v1.feature_column.input_layer(parsed, deep)]
    created = {}
    found.append(v1.feature_column.linear_model(parsed, wide, 2, cols_to_vars=created))
    for variable in tf.nest.flatten(list(created.values())):
        start = variable.assign(weights(*variable.shape))
        variable._initializer_op = start.op
    return found


PICTURES = [
    *(picture("PNG"), picture("PNG", "L", (4, 5)), picture("PNG", "RGBA"), picture("PNG", "P")),
    *(picture("BMP"), b"not a picture"),
]


@case(texts(pool=PICTURES), export=[saved], rows=len(PICTURES))
def pictures(x):
    def one(content):
        return tf.image.resize(tf.io.decode_image(content, 3, expand_animations=False), (4, 4))

    return [
        tf.map_fn(one, x, fn_output_signature="float32"),
        tf.io.decode_image(x[0])[None],
        tf.io.decode_image(x[0], 4, "float32")[None],
        tf.io.is_jpeg(x[0]),
    ]


def noise(size, mode="RGB", **options):
    pixels = np.random.default_rng(size).integers(0, 256, (*size, 3), "uint8")
    Image.fromarray(pixels).convert(mode).save(stream := io.BytesIO(), "JPEG", **options)
    return stream.getvalue()


JPEGS = [
    *(noise((6, 9), subsampling=kind) for kind in ("4:4:4", "4:2:2", "4:2:0")),
    *(noise((19, 18), progressive=True), noise((5, 4)), noise((5, 5)), noise((8, 8), "L")),
]


@case(texts(pool=JPEGS), export=[saved], rows=len(JPEGS))
def jpeg(x):
    return [
        [tf.io.decode_jpeg(x[0], channels)[None] for channels in (0, 1)],
        [tf.io.decode_jpeg(x[0], n, dct_method="INTEGER_ACCURATE")[None] for n in (1, 3)],
        tf.io.decode_image(x[0], 3)[None],
        tf.io.decode_and_crop_jpeg(x[0], [1, 1, 3, 3], 3)[None],
    ]


@case(
    texts(pool=[example(image=[p], name=[b"n"], raw=[b"\xff\x01\x00\x80"]) for p in PICTURES[:2]]),
    texts(pool=[base64.urlsafe_b64encode(p).rstrip(b"=") for p in PICTURES[1:3]] + [b"a/+!"]),
    export=[saved],
    rows=3,
)
def wrapped_pictures(x, text):
    feature = tf.io.FixedLenFeature([], "string")
    parsed = tf.io.parse_example(x, dict.fromkeys(["image", "name", "raw"], feature))
    return [
        [tf.io.decode_png(c[0], 3)[None] for c in (parsed["image"], tf.io.decode_base64(text))],
        [tf.io.decode_raw(parsed["raw"], "uint8"), tf.io.decode_raw(parsed["raw"], "int16", False)],
        tf.strings.upper(parsed["name"]),
    ]


@case(texts(1, pool=SENTENCES), export=BOTH)
def vectorization(L, x):
    tfidf = L.TextVectorization(vocabulary=WORDS, idf_weights=[1, 2, 3], output_mode="tf_idf")
    options = [
        {"output_mode": "multi_hot", "max_tokens": 6, "pad_to_max_tokens": True},
        {"ngrams": (1, 3), "output_mode": "count", "standardize": "lower"},
        {"split": None, "standardize": None},
        {},
    ]
    return [
        L.Dense(1)(tfidf(x)),
        *(L.TextVectorization(vocabulary=WORDS, **some)(x) for some in options),
        L.TextVectorization(vocabulary=list("acü"), split="character", output_sequence_length=6)(x),
    ]


@case(texts(-2, pool=TOWNS), ints(-2, pool=[0, 1, 5, 2**40], dtype="int64"), export=BOTH)
def lookups(L, town, code):
    known, weighted = {"vocabulary": TOWNS[:2]}, {"idf_weights": [2, 3], "output_mode": "tf_idf"}
    ids = L.StringLookup(**known, mask_token="", num_oov_indices=3)(town)
    return [
        ids,
        L.StringLookup(**known, invert=True)(ids),
        L.StringLookup(**known, **weighted)(town),
        L.StringLookup(**known, output_mode="multi_hot")(town),
        L.IntegerLookup(vocabulary=[5, 1], num_oov_indices=2, mask_token=0)(code),
        L.IntegerLookup(vocabulary=[5, 1], **weighted)(code),
        L.Hashing(5, salt=[133, 137], mask_value="")(town),
        L.Hashing(5, salt=7, output_mode="count")(code),
        L.CategoryEncoding(6, "count")(ids),
    ]


@case(texts(1, pool=TOWNS), ints(1, pool=[8, 17, -1], dtype="int64"), floats(1), export=BOTH)
def crossing(L, town, hour, x):
    bucket = L.Discretization([-0.5, 0.5])(x)
    return [
        L.HashedCrossing(1000)((town, hour)),
        L.Dense(1)(L.HashedCrossing(5, output_mode="one_hot")((bucket, hour))),
        L.Discretization([0.0], output_mode="one_hot")(x),
        L.Normalization(mean=1, variance=4, invert=True)(x),
        L.Hashing(4, output_mode="one_hot")(town),
    ]


@case(texts(1, pool=SENTENCES), ints(3, pool=[0, 1, 2, 5], dtype="int64"), floats(3), export=BOTH)
def sparse_encodings(L, text, code, x):
    # Keras 3 cannot export a sparse TF-IDF.
    mode = "tf_idf" if L.__name__.startswith("tf_keras") else "count"
    words = L.TextVectorization(output_mode=mode, ngrams=2, sparse=True)
    words.adapt(SENTENCES)
    encoded = [
        words(text),
        L.IntegerLookup(vocabulary=[5, 1], output_mode="multi_hot", sparse=True)(code),
        L.Hashing(4, output_mode="count", sparse=True)(code),
        L.Discretization([0.0, 1.0], output_mode="count", sparse=True)(x),
    ]
    counted = L.CategoryEncoding(6, "count")(code, count_weights=x)
    return [counted, *(L.Dense(1)(part) for part in encoded)]


@case(texts(1, pool=list(filter(None, SENTENCES))), export=[keras2])
def ragged_tokens(L, text):
    ids = L.TextVectorization(vocabulary=WORDS, ragged=True)(text)
    vectors = L.Embedding(5, 2)(ids)
    return [tf.reduce_sum(vectors, 1), L.GlobalAveragePooling1D()(vectors), L.GRU(2)(vectors)]


@case(texts(1, pool=TOWNS), ints(1, dtype="int64"), floats(1), export=[keras2])
def feature_space(L, town, hour, x):
    import tf_keras

    kinds = {"town": "string_categorical", "hour": "integer_hashed", "x": "float_discretized"}
    space = tf_keras.utils.FeatureSpace(
        kinds, crosses=[("town", "x")], crossing_dim=4, hashing_dim=3, num_discretization_bins=3
    )
    rows = {"town": TOWNS, "hour": [1, 2, 3, 4], "x": [-1.0, 0.0, 0.5, 1.0]}
    space.adapt(tf.data.Dataset.from_tensor_slices(rows))
    return L.Dense(1)(space({"town": town, "hour": hour, "x": x}))


@case(texts(pool=["dog", "eel"]), ints(pool=[2, 7], dtype="int64"), export=[with_assets_v1])
def vocabularies(word, number):
    from tensorflow.python.ops import lookup_ops

    file = vocabulary_file()
    return [
        lookup_ops.index_table_from_file(file, num_oov_buckets=3).lookup(word),
        lookup_ops.index_table_from_file(file, vocab_size=2).lookup(word),
        lookup_ops.index_to_string_table_from_file(file).lookup(number),
    ]


@case(texts(-3, pool=TOWNS), ints(-3, pool=[0, 0, 1, 3], dtype="int64"))
def sparse(town, n):
    sp, grid = tf.sparse, tf.concat([n, 0 * n, n[:, ::-1]], 0)
    x, words = sp.from_dense(grid), sp.from_dense(town)
    rows, table = tf.RaggedTensor.from_sparse(sp.from_dense(tf.sort(grid)[:, -1:])), weights(4, 2)
    ragged = tf.strings.split(town[0], "o")
    found = [
        sp.cross([words, n]),
        sp.cross([n, town], separator="|"),
        sp.cross_hashed([words, sp.from_dense(n), n], hash_key=5),
        tf.ragged.cross([town, tf.RaggedTensor.from_tensor(n)]),
        tf.ragged.cross_hashed([tf.RaggedTensor.from_tensor(town), n], 11),
        *sp.fill_empty_rows(x, 9),
        sp.reshape(x, [-1, 3]),
        sp.transpose(x),
        sp.slice(x, [1, 1], [5, 2]),
        sp.concat(1, [x, x]),
        tf.math.bincount(x, axis=-1, minlength=4, maxlength=4, binary_output=True),
        sp.bincount(x, axis=-1),
        sp.bincount(n[0], tf.cast(n[0], "float32"), maxlength=3),
        sp.sparse_dense_matmul(tf.cast(x, "float32"), tf.ones([tf.shape(n)[1], 2])),
        tf.nn.safe_embedding_lookup_sparse(tf.constant(table), x, tf.cast(x, "float32")),
        tf.gather(ragged, [1, 0, 1]),
        ragged.to_sparse(),
        tf.ragged.range(n[0]),
        rows,
    ]
    return [dense(value) for value in found]


@case(ints(-4, pool=[0, 1, 2, 3]), export=BOTH)
def dropout(L, ids):
    rates = {"dropout": 0.3, "recurrent_dropout": 0.2}
    x = L.SpatialDropout1D(0.2)(L.Embedding(4, 2, mask_zero=True)(ids))
    x = L.Bidirectional(L.LSTM(2, return_sequences=True, **rates))(L.GaussianNoise(1.0)(x))
    x = L.GRU(2, return_sequences=True, dropout=0.3)(L.GaussianDropout(0.2)(x))
    x = L.MultiHeadAttention(1, 2, dropout=0.4)(x, x)
    cells = [L.GRUCell(2, **rates), L.SimpleRNNCell(2, **rates)]
    return L.AlphaDropout(0.1)(L.RNN(cells)(x))


@case(floats(6, 5, 3, pool=range(256)), export=BOTH)
def augmentation(L, x):
    for layer in (L.RandomFlip(), L.RandomRotation(0.1), L.RandomZoom(0.1), L.RandomContrast(0.1)):
        x = layer(x)
    return [L.CenterCrop(2, 3)(x), L.Resizing(2, 2, crop_to_aspect_ratio=True)(x)]


@case(floats(-5, -6, 1), export=[saved])
def resizing(x):
    methods = ["bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic", "area"]
    return [tf.image.resize(x, (3, 8), method, antialias=True) for method in methods]


@case(floats(3), export=[sharded])
def split_and_narrow_weights(module, x):
    narrow = tf.cast(module.narrow, "float32") + tf.cast(tf.constant(1.5, "bfloat16"), "float32")
    return tf.reduce_sum(x @ narrow @ module.w, 1)


@case(floats(3, 400, pool=[1]), ints(), export=BOTH, rows=1)
def chance_layers(L, x, _):
    """Dropout that stays on, as for Monte Carlo estimates."""
    layer = L.Dropout(0.25)
    rnn = L.SimpleRNN(2, dropout=0.5)(x, training=True)
    return [layer(x, training=True), layer(x, training=True), rnn, L.Identity()(_)]


@case(ints(), export=[saved, saved_v1], rows=1)
def chance(n):
    r, shape, seed = tf.random, [1, 400], [n[0], 7]
    logits = tf.math.log([[0.25, 0.0, 0.75]])
    steps = tf.while_loop(
        lambda i, x: i < abs(n[0]) + 2,
        lambda i, x: (i + 1, tf.concat([x, r.uniform([1])], 0)),
        (0, tf.zeros([0])),
        (tf.TensorShape([]), tf.TensorShape([None])),
    )[1]
    found = [
        *(r.uniform(shape, 2, 4), r.stateless_uniform(shape, seed, 2, 4)),
        *(r.uniform(shape, 2, 5, "int32"), r.stateless_uniform(shape, seed, 2, 5, "int64")),
        *(r.normal(shape, 3, 2), r.stateless_normal(shape, seed, 3, 2)),
        *(r.truncated_normal(shape), r.stateless_truncated_normal(shape, seed)),
        *(r.categorical(logits, 400), r.stateless_categorical(logits, 400, seed)),
    ]
    return [tf.concat([tf.cast(x, "float32") for x in found], 0), r.shuffle(tf.range(50)), steps]
