"""Digests tell settings and functions apart by what they hold."""

import numpy as np

from bigops.optim import SGD, LinearDecay
from bigops.training.digests import digest


def values():
    def scaled(factor):
        return lambda epoch: factor / (1 + epoch)

    rates = [0.1, scaled(0.1), scaled(0.2), lambda epoch: 0.1, LinearDecay(0.1, 5), np.exp, np.log]
    arrays = [np.zeros(2), np.zeros((2, 1)), np.zeros(2, int), np.array(["a", "b"], object)]
    return [*map(SGD, rates), *arrays, [[1], 2], [[1, 2]], "1", 1]


def test_equal_values_have_one_digest_and_others_each_their_own():
    digests = list(map(digest, values()))
    assert digests == list(map(digest, values()))
    assert len(set(digests)) == len(digests)
