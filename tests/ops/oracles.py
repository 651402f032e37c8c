"""What BigDL's operations compute, one row at a time in plain Python. Nothing here uses bigops."""

import itertools
import math

import numpy as np

WORD = 0xFFFFFFFF
LONG = 2**64 - 1


def string_hash(text, seed=0xF7CA7FD2):
    def mix(state, block):
        block = block * 0xCC9E2D51 & WORD
        return state ^ (block << 15 | block >> 17) * 0x1B873593 & WORD

    units = np.frombuffer(text.encode("utf-16-le"), "<u2").tolist()
    state = seed & WORD
    for high, low in zip(units[::2], units[1::2], strict=False):
        state = mix(state, (high << 16) + low)
        state = (state << 13 | state >> 19) * 5 + 0xE6546B64 & WORD
    state = (mix(state, units[-1]) if len(units) % 2 else state) ^ len(units)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & WORD
    return state - 2 * (state & 2**31)


def split(cell, delimiter=","):
    tokens = cell.split(delimiter)
    while cell and tokens and not tokens[-1]:
        tokens.pop()
    return tokens


def buckets(*cells, size, delimiter=","):
    *earlier, last = (split(cell, delimiter) for cell in cells)
    found = []
    for combination in itertools.product(*(tokens[::-1] for tokens in earlier), last):
        state = 0xF7CA7FD2
        for token in combination:
            state = string_hash(token, state)
        found.append(state % size)
    return np.array(found, np.int32)


def lookup(cell, words, extra=0):
    known = {word: i for i, word in enumerate(words)}
    tokens = [token for token in split(cell) if extra or token in known]
    ids = [known[t] if t in known else len(words) + string_hash(t) % extra for t in tokens]
    return np.array(ids, np.int32)


def padded(lists):
    width = max(map(len, lists), default=0)
    return np.array([[*ids, *[-1] * (width - len(ids))] for ids in lists], np.int32)


def pairs(cell, size):
    dense = np.zeros(size, np.float32)
    for pair in filter(None, cell.split(",")[::-1]):
        key, value = pair.split(":")
        dense[int(key)] = float(value)
    return dense


def splitmix(state, count):
    """The first outputs of SplitMix64."""
    for _ in range(count):
        state = z = state + 0x9E3779B97F4A7C15 & LONG
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & LONG
        z = (z ^ z >> 27) * 0x94D049BB133111EB & LONG
        yield z ^ z >> 31


def keyed_bits(seed, key, count):
    skipped = next(splitmix(seed, 1)) + int(key) * 0x9E3779B97F4A7C15
    return list(splitmix(next(splitmix(skipped, 1)), count))


def uniform(seed, key, count, low, high):
    return np.float32(
        [low + (high - low) * (b >> 11) / 2**53 for b in keyed_bits(seed, key, count)]
    )


def truncated_normal(seed, key, count, mean, stddev):
    def normal(bits):
        radius = math.sqrt(-2 * math.log(1 - (bits >> 11) / 2**53))
        return radius * math.cos(2 * math.pi * (next(splitmix(bits, 1)) >> 11) / 2**53)

    def drawn(bits):
        draws = [bits, *itertools.islice(splitmix(bits, 30), 1, None)]
        return next(x for x in map(normal, draws) if abs(x) <= 2)

    return np.float32([mean + stddev * drawn(bits) for bits in keyed_bits(seed, key, count)])


def segment_sum(x, ids):
    return np.array([x[ids == i].sum(0) for i in range(ids[-1] + 1)], x.dtype)


def top_k(x, k, first=0, smallest=False):
    order = sorted(range(len(x)), key=lambda i: x[i] if smallest else -x[i])[:k]
    return x[order], np.int32(order) + np.int32(first)


def cross_entropy(logits, labels):
    shares = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    return -(labels * np.log(shares)).sum(-1), shares - labels


def depthwise(x, w, stride_h, stride_w, pad_h, pad_w):
    x = np.pad(x, [(0, 0), (pad_h, pad_h), (pad_w, pad_w), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[:2], (1, 2))
    found = np.einsum("nhwcij,ijcm->nhwcm", windows[:, ::stride_h, ::stride_w], w)
    return found.reshape(*found.shape[:3], -1)


def dilation(x, w, strides, rates, same):
    spans = [(k - 1) * rate + 1 for k, rate in zip(w.shape, rates, strict=False)]
    counts, shifts = [], []
    for size, span, stride in zip(x.shape[1:3], spans, strides, strict=True):
        counts.append(math.ceil((size if same else size - span + 1) / stride))
        shifts.append(max((counts[-1] - 1) * stride + span - size, 0) // 2)
    found = np.full((len(x), *counts, x.shape[3]), -np.inf, x.dtype)
    for i, j, p, q in np.ndindex(*counts, *w.shape[:2]):
        row = i * strides[0] + p * rates[0] - shifts[0]
        column = j * strides[1] + q * rates[1] - shifts[1]
        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
            found[:, i, j] = np.maximum(found[:, i, j], x[:, row, column] + w[p, q])
    return found


def resize(x, size, aligned):
    for axis, new in zip((1, 2), size, strict=True):
        old = x.shape[axis]
        at = np.linspace(0, old - 1, new) if aligned else np.arange(new) * old / new
        x = np.apply_along_axis(lambda v: np.interp(at, range(old), v), axis, x)  # noqa: B023
    return x.astype(np.float32)


def collatz_steps(n):
    steps = 0
    while n > 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return n, np.int64(steps)
