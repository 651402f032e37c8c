"""Declaring cases, and the ways to export one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

CASES = {}
ROWS = 4
v1 = tf.compat.v1


@dataclass
class Case:
    function: Callable
    specs: tuple
    export: Callable
    ragged: bool
    rows: int

    @property
    def signature(self):
        return [
            tf.TensorSpec([None, *s.declared(self.ragged)], s.dtype, f"x{i}")
            for i, s in enumerate(self.specs)
        ]


@dataclass
class Spec:
    """One row's input. A negative size marks an axis that grows from row to row when ragged."""

    dtype: str
    shape: tuple
    pool: object = None

    def declared(self, ragged):
        return [None if size < 0 and ragged else abs(size) for size in self.shape]

    def sample(self, rng, extra):
        shape = [extra - size if size < 0 else size for size in self.shape]
        if self.pool is None:
            return rng.normal(size=shape).round(2).astype(self.dtype)
        if not shape:
            return np.array(self.pool[rng.row % len(self.pool)], self.numpy_dtype)
        return np.array(self.pool, self.numpy_dtype)[rng.integers(len(self.pool), size=shape)]

    @property
    def numpy_dtype(self):
        return object if self.dtype == "string" else self.dtype


def floats(*shape, pool=None, dtype="float32"):
    return Spec(dtype, shape, pool)


def ints(*shape, pool=range(-5, 6), dtype="int32"):
    return Spec(dtype, shape, pool)


def texts(*shape, pool):
    return Spec("string", shape, pool)


class _Random(np.random.Generator):
    row = 0


def rows_for(case):
    rng = _Random(np.random.PCG64(0))
    for rng.row in range(case.rows):
        yield [spec.sample(rng, rng.row * case.ragged) for spec in case.specs]


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32") / 2


def case(*specs, export=None, rows=ROWS):
    """Adds a function once for each way to `export`, and again if it can take ragged inputs."""

    def add(function):
        for way in export or [frozen]:
            for ragged in {False, any(size < 0 for spec in specs for size in spec.shape)}:
                name = f"{function.__name__}-{way.__name__}" + "-ragged" * ragged
                CASES[name] = Case(function, specs, way, ragged, rows)
        return function

    return add


def _named(results):
    return {f"y{i}": tf.identity(y, f"y{i}") for i, y in enumerate(tf.nest.flatten(results))}


def frozen(case, folder, lower=False):
    concrete = tf.function(case.function).get_concrete_function(*case.signature)
    graph = convert_variables_to_constants_v2(concrete, lower_control_flow=lower)
    (folder / "model.pb").write_bytes(graph.graph.as_graph_def().SerializeToString())
    names = [tensor.op.name for tensor in graph.outputs]

    def run(*row):
        return dict(zip(names, tf.nest.flatten(concrete(*map(tf.constant, row))), strict=True))

    return [spec.name for spec in case.signature], run


def lowered(case, folder):
    """The default of TensorFlow 2's freezing: If, Case and While become Switch and Merge."""
    return frozen(case, folder, lower=True)


def _session(case, folder, write):
    v1.disable_control_flow_v2()
    with tf.Graph().as_default():
        inputs = {s.name: v1.placeholder(s.dtype, s.shape, s.name) for s in case.signature}
        outputs, session = _named(case.function(*inputs.values())), v1.Session()
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        write(session, inputs, outputs)
    v1.enable_control_flow_v2()
    return list(inputs), lambda *row: session.run(
        outputs, dict(zip(inputs.values(), row, strict=True))
    )


def frozen_v1(case, folder):
    def write(session, inputs, outputs):
        kept = [*inputs, *outputs, "init_all_tables"]
        graph = v1.graph_util.convert_variables_to_constants(session, session.graph_def, kept)
        (folder / "model.pb").write_bytes(graph.SerializeToString())

    return _session(case, folder, write)


def saved_v1(case, folder):
    def write(session, inputs, outputs):
        target = str(folder / "saved_model")
        v1.saved_model.simple_save(session, target, inputs, outputs, v1.tables_initializer())

    return _session(case, folder, write)


def _loaded(case, folder):
    model = tf.saved_model.load(folder / "saved_model")
    names = sorted(model.signatures["serving_default"].structured_input_signature[1])

    def run(*row):
        feeds = dict(zip(names, map(tf.constant, row), strict=True))
        return model.signatures["serving_default"](**feeds)

    return names, run


def saved(case, folder):
    module = tf.Module()
    module.serve = tf.function(lambda *x: tf.nest.flatten(case.function(*x)), case.signature)
    tf.saved_model.save(module, str(folder / "saved_model"), module.serve)
    return _loaded(case, folder)


def sharded(case, folder):
    """The function gets a variable that is cut across several files."""
    module = tf.Module()
    module.w = tf.Variable(weights(6, 50), name="kernel")
    module.narrow = tf.Variable(tf.cast(weights(3, 6), tf.bfloat16))
    module.serve = tf.function(lambda x: case.function(module, x), case.signature)
    options = tf.saved_model.SaveOptions(
        experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(150)
    )
    tf.saved_model.save(module, str(folder / "saved_model"), module.serve, options)
    return _loaded(case, folder)


def with_assets_v1(case, folder):
    def write(session, inputs, outputs):
        builder = v1.saved_model.Builder(str(folder / "saved_model"))
        signature = v1.saved_model.predict_signature_def(inputs, outputs)
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.save()

    return _session(case, folder, write)


def _keras_model(case, library):
    inputs = [library.Input(s.shape[1:], name=s.name, dtype=s.dtype.name) for s in case.signature]
    model = library.Model(
        inputs if len(inputs) > 1 else inputs[0], case.function(library.layers, *inputs)
    )
    rng = np.random.default_rng(0)
    for (
        variable
    ) in model.weights:  # Biases and statistics start as zeros and ones, which hide faults.
        # Keras 2 gives the weights of TF-IDF no shape.
        if "float" in str(getattr(variable, "dtype", "")) and None not in variable.shape:
            variable.assign(variable + rng.uniform(0, 0.3, variable.shape).round(2))
    return model


def keras3(case, folder):
    _keras_model(case, tf.keras).export(str(folder / "saved_model"), verbose=False)
    return _loaded(case, folder)


def keras2(case, folder):
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    _keras_model(case, tf_keras).save(str(folder / "saved_model"))
    return _loaded(case, folder)
