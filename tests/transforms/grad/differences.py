"""The oracle for gradients: central differences of the forward graph, in float64."""

import numpy as np

import bigops as bo


def differences(f, x, h=1e-6):
    """The slopes of the array ``f(x)`` along each element of `x`: [*x.shape, *f.shape]."""
    steps = h * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = np.array([(f(x + step) - f(x - step)) / (2 * h) for step in steps])
    return slopes.reshape(x.shape + slopes.shape[1:])


def check_rows(fn, *data, shapes=None, order=1, atol=1e-6):
    """Check each row's gradient of `fn`, and its gradients up to `order`. `data` is rows first."""
    shapes = shapes or [array.shape[1:] for array in data]
    xs = [bo.Input(f"x{i}", "float64", shape) for i, shape in enumerate(shapes)]
    feed = {x.name: array for x, array in zip(xs, data, strict=True)}
    y = bo.sum(bo.sin(fn(*xs)))
    for _ in range(order):
        gradients = bo.grad(y, xs)
        forward = bo.Graph(xs, {"y": y})
        found = bo.Graph(xs, dict(zip(feed, gradients, strict=True))).run(feed)
        for x, gradient in zip(xs, gradients, strict=True):
            assert gradient.shape == x.shape

            def moved(step, name=x.name, forward=forward):
                return forward.run({**feed, name: feed[name] + step})["y"]

            expected = np.moveaxis(differences(moved, np.zeros(feed[x.name].shape[1:])), -1, 0)
            assert not np.ma.is_masked(found[x.name])
            np.testing.assert_allclose(found[x.name], expected, rtol=1e-5, atol=atol)
        y = sum(bo.sum(bo.sin(gradient)) for gradient in gradients)
