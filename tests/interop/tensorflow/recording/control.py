"""Cases for branches, loops, lists, variables and tables, in each way that they can be exported."""

import tensorflow as tf
from kinds import (
    case,
    floats,
    frozen,
    frozen_v1,
    ints,
    lowered,
    saved,
    saved_v1,
    texts,
    v1,
    weights,
)

EVERY = [frozen, lowered, frozen_v1, saved]
raw = tf.raw_ops


@case(floats(3), ints(pool=[0, 1, 2, 7]), export=EVERY)
def branches(x, n):
    n, w = n[0], weights(3, 3)
    a, b = tf.cond(
        n > 0,
        lambda: tf.cond(n > 1, lambda: (x @ w, x), lambda: (-x, tf.ones_like(x))),
        lambda: (tf.tanh(x), tf.cond(n > 0, lambda: x, lambda: 2 * x)),
    )
    positive = x[0, 0] > 0
    c = tf.cond(positive, lambda: a + b, lambda: a)
    d = tf.cond(positive, lambda: c * c, lambda: tf.concat([c, b], 1))
    e = tf.switch_case(n - 1, [lambda: c, lambda: c + 1, lambda: tf.gather(w, [n % 3])])
    return a, b, d, e, tf.cond(n > 0, lambda: 6 // n, lambda: -1)


@case(floats(2), ints(pool=[0, 1, 3, 6]), export=EVERY)
def nested_loops(x, n):
    def inner(i, y):
        return tf.while_loop(lambda j, y: j < i, lambda j, y: (j + 1, tf.sin(y) + x), (0, y))[1]

    def outer(i, y, unused):
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: inner(i, y), lambda: y * 2), unused + 1

    i, y, _ = tf.while_loop(lambda i, *_: i < n[0], outer, (0, x, 0.0))
    fixed = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, inner(i, y)), (0, y))[1]
    shapes = (tf.TensorShape([]), tf.TensorShape([None, None]))
    grown = tf.while_loop(
        lambda i, y: i < n[0],
        lambda i, y: (i + 1, tf.concat([y, y[:, -1:] * 2], 1)),
        (0, x),
        shapes,
    )[1]
    capped = tf.while_loop(
        lambda y: y[0, 0] < 9, lambda y: [abs(y) * 2], [x], maximum_iterations=n[0]
    )
    return i, y, fixed, grown, capped


@case(floats(-3, -2), export=EVERY)
def tensor_arrays(x):
    steps, count = tf.transpose(x, [1, 0, 2]), tf.shape(x)[1]

    def keep_positive(i, kept):
        return i + 1, tf.cond(
            x[0, i, 0] > 0, lambda: kept.write(kept.size(), x[0, i]), lambda: kept
        )

    start = tf.TensorArray("float32", 0, dynamic_size=True).write(0, x[0, 0] * 0)
    kept = tf.while_loop(lambda i, _: i < count, keep_positive, (0, start))[1]
    loose = tf.TensorArray("float32", 2, infer_shape=False).write(1, x[0]).write(0, x[0, :1])
    shuffled = tf.TensorArray("float32", count).scatter(tf.range(count)[::-1], steps)
    return [
        tf.scan(lambda total, step: total / 2 + step, steps),
        tf.map_fn(lambda step: tf.nn.softmax(step), steps),
        tf.foldr(lambda total, step: total * step + 1, steps),
        [kept.stack(), kept.size(), loose.concat(), shuffled.gather([0, 2])],
    ]


@case(floats(3, 2), ints(pool=[0, 1, 2, 3]), export=[frozen, saved])
def tensor_lists(x, n):
    x, n, kind = x[0], n[0], {"element_dtype": "float32", "element_shape": [2]}

    def stack(handle):
        return raw.TensorListStack(input_handle=handle, **kind)

    def push(i, handle):
        return i + 1, raw.TensorListPushBack(input_handle=handle, tensor=x[i])

    empty = raw.EmptyTensorList(max_num_elements=-1, **kind)
    pushed = tf.while_loop(lambda i, _: i < n, push, (0, empty))[1]
    whole = raw.TensorListFromTensor(tensor=x, element_shape=[2])
    shorter, last = raw.TensorListPopBack(input_handle=push(2, pushed)[1], **kind)
    blank = raw.TensorListReserve(num_elements=3, **kind)
    return [
        [stack(pushed), stack(shorter), last, raw.TensorListLength(input_handle=pushed)],
        [stack(raw.TensorListResize(input_handle=whole, size=size)) for size in (2 * n, 2, 4)],
        stack(raw.TensorListSetItem(input_handle=blank, index=1, item=x[0])),
        stack(
            raw.TensorListSetItem(
                input_handle=blank, index=n + 1, item=x[0], resize_if_index_out_of_bounds=True
            )
        ),
        raw.TensorListGetItem(input_handle=blank, index=n % 3, **kind),
        stack(
            raw.TensorListScatterV2(tensor=x, indices=[4, n, 5], element_shape=[2], num_elements=-1)
        ),
        stack(raw.TensorListScatter(tensor=x, indices=[2, 0, 1], element_shape=[2])),
        raw.TensorListConcatV2(input_handle=whole, leading_dims=tf.zeros([0], "int64"), **kind),
    ]


@case(ints(pool=[1, -1, 4, 2]), export=EVERY)
def assertions(n):
    def step(i, total):
        with tf.control_dependencies([tf.debugging.assert_less(i, 3)]):
            return i + 1, total + i

    with tf.control_dependencies([tf.debugging.assert_positive(n)]):
        return tf.while_loop(lambda i, _: i < n[0], step, (0, n + 0))[1]


@case(floats(3), ints(2, pool=range(200)), export=[saved_v1])
def variables(x, ids):
    def variable(name, *shape, **options):
        start = v1.random_normal_initializer(seed=1)
        return v1.get_variable(name, shape, initializer=start, **options)

    parts = variable("parts", 200, 1, partitioner=v1.fixed_size_partitioner(3))
    words = v1.get_variable("words", initializer=["a", "", "ccc"])
    return [
        x @ variable("old", 3, 2, use_resource=False) + variable("new", 2, use_resource=True),
        tf.nn.embedding_lookup(list(parts), ids),
        tf.gather(words, ids % 3),
        variable("table", 200, 1, use_resource=True).gather_nd(ids[..., None]),
    ]


@case(texts(3, pool=["a", "b", "c", "?"]), export=[frozen_v1, saved_v1])
def tables(x):
    pairs = tf.lookup.KeyValueTensorInitializer(["b", "a"], [0.5, 2.0])
    table = tf.lookup.StaticHashTable(pairs, -1.0)
    return table.lookup(x), table.size()
