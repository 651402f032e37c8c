"""String operators at their edges. Each row is one of the listed strings."""

import tensorflow as tf
from kinds import case, floats, ints, texts

raw, s = tf.raw_ops, tf.strings
AWKWARD = [
    *("a", "", " ", "a b ", "  a  b\tc\n", "a,b", ",a,,b,", "cats sss", "ΟΔΟΣ ΟΔΟΣ.", "İıß ǅ ﬁ"),
    *("x\u00a0y\u2003z\x1c\x0b", "a\0b\0", "line\nlines\n", "日本語, 😀!"),
]
NUMBERS = [
    *(
        "7",
        " 7 ",
        "+7",
        "-0",
        "1_000",
        "\uff11",
        "",
        "0x1A",
        "-0x1.8p1",
        "1e3",
        "1.",
        ".5",
        "1e",
        "1f",
    ),
    *("inf", "-Infinity", "NaN", "1e999", "2147483648", "7\n", "\u00a07", "0" * 40 + "1", "+-1"),
]


def each(pool):
    return case(texts(pool=pool), rows=len(pool))


@each(AWKWARD)
def editing(x):
    rewrites = [
        (r"\Bs\b", ""), (r"^a|s$", r"<\0>"), ("", "-"), ("s*", "."), (r"(?i)(A)(.)", r"\2\\\1"),
        (r"(?m)^l", "L"), (r"\pL+", r"[\0]"), (r"\s+$", ""),
    ]  # fmt: skip
    return [
        [s.lower(x), s.upper(x), s.lower(x, "utf-8"), s.upper(x, "utf-8"), s.strip(x)],
        [s.length(x), s.length(x, "UTF8_CHAR"), s.regex_full_match(x, r"[^b]*|a.b.?")],
        [s.regex_replace(x, *rewrite, every) for rewrite in rewrites for every in (True, False)],
        [s.to_hash_bucket(x, 2**62 + 1), s.to_hash_bucket_strong(x, 2**63 - 1, [7, 2**40])],
        [s.to_hash_bucket_fast(x, 1000), tf.io.encode_base64(x), tf.io.encode_base64(x, True)],
    ]


@each(AWKWARD)
def splitting(x):
    words, pair = s.split(x), tf.concat([x, ["p q"]], 0)
    return [
        [
            raw.StringSplitV2(input=pair, sep=sep, maxsplit=most)
            for sep, most in [("", -1), ("", 0), ("", 1), ("", 2), (",", 0), (",", 1), ("ss", -1)]
        ],
        [raw.StringSplit(input=pair, delimiter=", ", skip_empty=skip) for skip in (True, False)],
        s.unicode_split(x, "UTF-8").to_tensor(),
        s.unicode_decode(pair, "UTF-8").to_tensor(),
        s.ngrams(s.split(pair), [1, 3], pad_values=("<", ">")).to_tensor(),
        s.ngrams(s.split(pair), 3, pad_values="_", padding_width=1).to_tensor(),
        s.ngrams(words, [3, 4], preserve_short_sequences=True).to_tensor(),
        s.reduce_join(words, 1, separator="+"),
        s.reduce_join(tf.stack([pair, pair[::-1]]), [0, 1], separator="/", keepdims=True),
        s.reduce_join(tf.stack([pair, pair[::-1]]), separator="/"),
    ]


@each(AWKWARD)
def cutting(x):
    return [s.substr(x, *bounds, "UTF8_CHAR") for bounds in [(0, 2), (-1, 5), (1, -1), (1, 0)]]


@each(["abcdef", "abc", "ab", ""])
def cutting_bytes(x):
    return [s.substr(x, *bounds) for bounds in [(0, 2), (-3, 2), (3, 5), (1, -1)]]


@each(NUMBERS)
def reading_floats(x):
    return [s.to_number(x), s.to_number(x, "float64")]


@each(NUMBERS)
def reading_integers(x):
    return s.to_number(x, "int32")


@case(
    floats(pool=[0.5, -0.0, -1234.625, 1e-7, 3e20, float("inf"), float("nan")]),
    ints(pool=[0, -5, 123456]),
    rows=7,
)
def writing(x, n):
    return [
        [s.as_string(x), s.as_string(x, 2), s.as_string(x, scientific=True)],
        [s.as_string(x, shortest=True), s.as_string(x, 1, width=9, fill="0")],
        [s.as_string(n, width=4, fill=fill) for fill in ("", "0", "-", "+")],
    ]
