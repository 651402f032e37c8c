"""Tokens against ids worked out by hand, and images against Pillow."""

import io
import json
import re
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo

Image = pytest.importorskip("PIL.Image")
tokenizers = pytest.importorskip("tokenizers")

WORDS = "[PAD] [UNK] [CLS] [SEP] a good film ##s bad".split()
TEXT, SECOND = bo.Input("text", "string"), bo.Input("second", "string")
CONTENT = bo.Input("content", "bytes")


@pytest.fixture
def tokenizer(tmp_path):
    """BERT's kind, with a padding and a truncation of its own that must not count."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    document = {
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 9},
            "direction": "Right",
            "pad_to_multiple_of": None,
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        },
        "added_tokens": [
            {"id": i, "content": word, "special": True, **flags} for i, word in enumerate(WORDS[:4])
        ],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {w: i for i, w in enumerate(WORDS)},
        },
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    return tmp_path / "tokenizer.json"


def listed(column):
    masked = np.ma.getmaskarray(column).reshape(len(column), -1).all(axis=1)
    return [
        None if gone else np.asarray(row).tolist() for row, gone in zip(column, masked, strict=True)
    ]


def run(param, value, rows, **options):
    return bo.Graph([param], {"y": value}).run({param.name: rows}, **options)


def photo(height, width, mode="RGB", form="PNG", **options):
    pixels = np.random.default_rng(height * width).integers(0, 256, (height, width, 4), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, form, **options)
    return file.getvalue()


def opened(file, mode="RGB"):
    return Image.open(io.BytesIO(file)).convert(mode)


def test_ids_have_special_tokens_and_no_padding(tokenizer):
    found = run(TEXT, bo.tokenize(TEXT, tokenizer), ["A good films ü", "", None, "bad"])["y"]
    assert listed(found) == [[2, 4, 5, 6, 7, 1, 3], [2, 3], None, [2, 8, 3]]


@pytest.mark.parametrize(("side", "ids"), [("right", [2, 4, 5, 3]), ("left", [2, 6, 7, 3])])
def test_truncation_keeps_the_special_tokens(tokenizer, side, ids):
    cut = bo.tokenize(TEXT, tokenizer.parent, 4, truncate=side)
    assert listed(run(TEXT, cut, ["a good films"])["y"]) == [ids]


def test_a_pair_has_token_types_and_loses_from_its_longer_text(tokenizer):
    ids, kinds = bo.tokenize((TEXT, SECOND), tokenizer, 6, type_ids=True)
    graph = bo.Graph([TEXT, SECOND], {"ids": ids, "kinds": kinds})
    found = graph.run({"text": ["bad", "a", "a"], "second": ["a good film", "film", None]})
    assert listed(found["ids"]) == [[2, 8, 3, 4, 5, 3], [2, 4, 3, 6, 3], None]
    assert listed(found["kinds"]) == [[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1], None]
    asked = bo.tokenize(("bad", TEXT), tokenizer)
    assert listed(run(TEXT, asked, ["a", "film"])["y"]) == [[2, 8, 3, 4, 3], [2, 8, 3, 6, 3]]


def test_offsets_count_characters_and_slice_the_original(tokenizer):
    _, kinds, offsets = bo.tokenize((TEXT, SECOND), tokenizer, type_ids=True, offsets=True)
    parts = bo.slice_text(bo.where(kinds == 0, TEXT, SECOND), offsets[:, 0], offsets[:, 1])
    graph = bo.Graph([TEXT, SECOND], {"parts": parts, "offsets": offsets})
    found = graph.run({"text": [" 🙂𠮷 é FILMS", "", None], "second": ["Bad", "a", "a"]})
    assert listed(found["parts"]) == [
        ["", "🙂𠮷", "é", "FILM", "S", "", "Bad", ""],
        ["", "", "a", ""],
        None,
    ]
    assert found["offsets"][0][1:5].tolist() == [[1, 3], [4, 5], [6, 10], [10, 11]]


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_offsets_of_a_long_text_that_is_cut_are_the_whole_texts(tokenizer, side):
    text = f"good{' ' * 30_000}bad film{' ' * 30_000}a"
    _, offsets = bo.tokenize(TEXT, tokenizer, 5, truncate=side, offsets=True)
    spans = [list(word.span()) for word in re.finditer(r"\w+", text)]
    kept = spans[:3] if side == "right" else spans[1:]
    assert listed(run(TEXT, offsets, [text])["y"]) == [[[0, 0], *kept, [0, 0]]]


def test_split_text_cuts_between_words_and_repeats_the_overlap(tokenizer):
    texts = [" A good\nfilms, 🙂 bad films ", "  ", None, "a" * 5_000_001]
    found = run(TEXT, bo.split_text(TEXT, tokenizer, 6, overlap=1), texts, on_error="null")
    parts = [part["text"] for part in found["y"][0]]
    assert parts == ["A good\nfilms", ", 🙂 bad", "bad films"]
    assert found["y"][1:].tolist() == [[], None, None] and "past the limit" in found["_error"][3]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([*"a,🙂東\u0301\x00 \n", "films", " good ", "bad"])).map("".join),
    st.integers(3, 9),
    st.integers(0, 6),
)
def test_windows_fit_and_leave_out_only_white_space(tokenizer, text, room, overlap):
    overlap, library = overlap % room, tokenizers.Tokenizer.from_file(str(tokenizer))
    library.no_padding()
    library.no_truncation()
    (parts,) = run(TEXT, bo.split_text(TEXT, tokenizer, room + 2, overlap), [text])["y"]
    for part in parts:
        assert part["text"] == text[part["start"] : part["end"]] == part["text"].strip() != ""
        assert len(library.encode(part["text"])) <= room + 2
    uses = [sum(p["start"] <= i < p["end"] for p in parts) for i in range(len(text))]
    assert all(used or letter.isspace() for used, letter in zip(uses, text, strict=True))
    assert overlap or max(uses, default=0) <= 1


def test_detokenize_undoes_tokenize_and_refuses_unknown_ids(tokenizer):
    back = bo.detokenize(bo.tokenize(TEXT, tokenizer), tokenizer)
    assert run(TEXT, back, ["Good films", ""])["y"].tolist() == ["good films", ""]
    ids = bo.Input("ids", "int32", (None,))
    texts = bo.detokenize(ids, tokenizer, skip_special=False)
    found = run(ids, texts, [[2, 8], [8, 9], [-1], []], on_error="null")
    assert found["y"].tolist() == ["[CLS] bad", None, None, ""]
    assert "the id 9 is not in the vocabulary" in found["_error"][1]


def test_a_string_that_is_not_unicode_spares_the_other_rows(tokenizer):
    found = run(TEXT, bo.tokenize(TEXT, tokenizer), ["a", "\ud800", "bad"], on_error="null")
    assert listed(found["y"])[::2] == [[2, 4, 3], [2, 8, 3]]  # Version 0.20 reads it as unknown.


def test_the_tokenizer_is_parsed_once_for_many_batches(tokenizer, monkeypatch):
    graph, parsed = bo.Graph([TEXT], {"y": bo.tokenize(TEXT, tokenizer)}), []

    class Counted:
        def from_str(text, real=tokenizers.Tokenizer.from_str):
            parsed.append(text)
            return real(text)

    monkeypatch.setattr(tokenizers, "Tokenizer", Counted)
    for _ in range(3):
        graph.run({"text": ["a", None, "good film"]})
    assert len(parsed) == 1


def test_bad_arguments_are_refused_when_the_graph_is_built(tokenizer, tmp_path):
    (tmp_path / "cut.json").write_bytes(tokenizer.read_bytes()[:50])
    image = bo.decode_image(CONTENT)
    for build, message in [
        (lambda: bo.tokenize(TEXT, tmp_path / "none.json"), "Cannot open .*none.json"),
        (lambda: bo.tokenize(TEXT, tmp_path / "cut.json"), "damaged"),
        (lambda: bo.tokenize(TEXT, {"model": {"type": "Novel"}}), "cannot read the tokenizer"),
        (lambda: bo.tokenize(TEXT, 3), "path of a tokenizer.json"),
        (lambda: bo.tokenize(CONTENT, tokenizer), "one string or a pair"),
        (lambda: bo.tokenize((TEXT, TEXT), tokenizer, 2), "no room"),
        (lambda: bo.tokenize(TEXT, tokenizer, 0), "above 0"),
        (lambda: bo.split_text(TEXT, tokenizer, 4, 2), "no room"),
        (lambda: bo.split_text(TEXT, tokenizer, 9, -1), "from 0"),
        (lambda: bo.split_text(CONTENT, tokenizer, 9), "one string"),
        (lambda: bo.slice_text(TEXT, 0.5, 1), "bo.cast"),
        (lambda: bo.detokenize(TEXT, tokenizer), "integer ids"),
        (lambda: bo.decode_image(TEXT), "bytes of one file"),
        (lambda: bo.decode_image(CONTENT, "BGR"), "mode='BGR' is not known"),
        (lambda: bo.resize_image(image, (0, 5)), "above 0"),
        (lambda: bo.resize_image(image, 2.5), "above 0"),
        (lambda: bo.resize_image(image, 10**6), "past the limit"),
        (lambda: bo.resize_image(image, 5, "cubic"), "method='cubic' is not known"),
        (lambda: bo.resize_image(bo.cast(image, "int64"), 5), "bo.cast"),
        (lambda: bo.center_crop(CONTENT, 5), "height, width"),
    ]:
        with pytest.raises(bo.GraphError, match=message):
            build()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_decoding_matches_pillow(mode):
    kinds = [("RGB", "JPEG"), ("CMYK", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("1", "PNG")]
    kinds += [("P", "GIF"), ("RGB", "BMP"), ("RGB", "TIFF"), ("RGBA", "WEBP")]
    files = [photo(5 + i % 3, 7, *kind) for i, kind in enumerate(kinds)]
    found = run(CONTENT, bo.decode_image(CONTENT, mode), files)["y"]
    assert listed(found) == [np.atleast_3d(opened(file, mode)).tolist() for file in files]


def test_a_file_may_be_a_vector_of_bytes():
    raw, file = bo.Input("raw", "uint8", (None,)), photo(3, 4)
    found = run(raw, bo.decode_image(raw), [np.frombuffer(file, np.uint8)] * 2)["y"]
    np.testing.assert_array_equal(found[1], opened(file))


def test_without_a_mode_a_file_keeps_its_channels():
    files = [photo(4, 4, mode) for mode in ("1", "L", "LA", "RGB", "RGBA")]
    found = run(CONTENT, bo.decode_image(CONTENT, None), files)["y"]
    assert [image.shape[2] for image in found] == [1, 1, 2, 3, 4]


def test_only_upright_follows_the_exif_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
    file = photo(4, 6, form="JPEG", exif=exif)
    for upright, expected in [(False, opened(file)), (True, np.rot90(opened(file), -1))]:
        found = run(CONTENT, bo.decode_image(CONTENT, upright=upright), [file])["y"]
        np.testing.assert_array_equal(found[0], expected)


def test_a_bad_file_costs_its_own_row():
    good, postscript = photo(20, 30, form="JPEG"), photo(4, 4, form="EPS")
    files = [good, b"", b"text", good[:-200], photo(40, 40), None, postscript, good]
    image = bo.resize_image(bo.decode_image(CONTENT, max_pixels=1000), (2, 3))
    found = run(CONTENT, image, files, on_error="null")
    expected = np.asarray(opened(good).resize((3, 2), Image.BILINEAR)).tolist()
    assert listed(found["y"]) == [expected, *[None] * 6, expected]
    reasons = [None, "damaged", "damaged", "truncated", "max_pixels=1,000", None, "formats", None]
    for reason, message in zip(reasons, found["_error"], strict=True):
        assert reason in message if reason else message is None
    with pytest.raises(bo.BadRowError, match="decode_image"):
        run(CONTENT, image, files)


def test_an_image_that_is_or_would_become_huge_is_a_bad_row():
    files = [b"P5 60000 60000 255 ", photo(1, 30_000), photo(3, 3)]
    found = run(CONTENT, bo.resize_image(bo.decode_image(CONTENT), 224), files, on_error="null")
    assert ["limit" in str(message) for message in found["_error"]] == [True, True, False]


SIDES = st.integers(1, 24)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(SIDES, SIDES), min_size=1, max_size=4),
    SIDES | st.tuples(SIDES, SIDES),
    st.sampled_from(["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]),
    st.sampled_from(["RGB", "RGBA", "L", "LA"]),
)
def test_resizing_matches_pillow(shapes, size, method, mode):
    files = [photo(*shape, mode) for shape in shapes]
    images, expected = [opened(file, mode) for file in files], []
    for image in images:
        scaled = (
            [int(size * side / min(image.size)) for side in image.size]
            if np.isscalar(size)
            else size[::-1]
        )
        expected.append(
            np.atleast_3d(image.resize(scaled, Image.Resampling[method.upper()])).tolist()
        )
    decoded = bo.resize_image(bo.decode_image(CONTENT, mode), size, method)
    assert listed(run(CONTENT, decoded, files)["y"]) == expected
    pixels = bo.Input("pixels", "uint8", (None, None, len(mode)))
    found = run(pixels, bo.resize_image(pixels, size, method), list(map(np.atleast_3d, images)))
    assert listed(found["y"]) == expected


def test_floats_are_resized_plane_by_plane():
    x, planes = bo.Input("x", "float32", (6, 4, 5)), np.random.default_rng(0).random((5, 6, 4), "f")
    found = run(x, bo.resize_image(x, 2), [np.stack(planes, 2)])["y"][0]
    expected = [Image.fromarray(plane).resize((2, 3), Image.BILINEAR) for plane in planes]
    np.testing.assert_array_equal(found, np.stack(expected, 2))


@given(SIDES, SIDES, SIDES, SIDES)
def test_the_crop_matches_pillow(height, width, new_height, new_width):
    file, top, left = photo(height, width), (height - new_height) // 2, (width - new_width) // 2
    cropped = bo.center_crop(bo.decode_image(CONTENT), (new_height, new_width))
    expected = opened(file).crop((left, top, left + new_width, top + new_height))
    np.testing.assert_array_equal(run(CONTENT, cropped, [file])["y"][0], expected)


def test_large_photos_are_not_all_held_at_once():
    files = []
    for shade in range(100):
        Image.new("L", (2000, 1000 + shade % 2), shade).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    files[70], files[80] = b"broken", None
    offset = bo.Input("offset", "int64")
    corner = bo.cast(bo.center_crop(bo.decode_image(CONTENT), 1)[0, 0, 0], "int64")
    graph = bo.Graph([CONTENT, offset], {"y": offset * 1000 + corner})
    graph.run({"content": files[:1], "offset": [0]})
    tracemalloc.start()
    found = graph.run({"content": files, "offset": np.arange(100)}, on_error="null")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 150e6  # All of them take 600 MB.
    assert found["y"].tolist() == [None if i in (70, 80) else 1001 * i for i in range(100)]
    assert np.flatnonzero(found["_error"]).tolist() == [70]


def both(tokenizer):
    image = bo.center_crop(bo.resize_image(bo.decode_image(CONTENT), 4, "bicubic"), 2)
    ids = bo.tokenize(TEXT, tokenizer, 4)
    return bo.Graph(
        [TEXT, CONTENT], {"ids": ids, "back": bo.detokenize(ids, tokenizer), "image": image}
    )


def test_a_saved_graph_runs_on_spark_without_the_tokenizers_file(spark, tokenizer, tmp_path):
    both(tokenizer).save(tmp_path / "graph.bigops")
    tokenizer.unlink()
    file = photo(8, 12)
    rows = [("a good film", file), ("bad", b"junk"), (None, file)]
    df = spark.createDataFrame(rows, "text string, content binary").coalesce(1)
    found = bo.load(tmp_path / "graph.bigops").transform(df, on_error="null").collect()
    image = np.asarray(opened(file).resize((6, 4), Image.BICUBIC))[1:3, 2:4].tolist()
    assert [(row.ids, row.back, row.image, bool(row._error)) for row in found] == [
        ([2, 4, 5, 3], "a good", image, False),
        (None, None, None, True),
        (None, None, image, False),
    ]


@pytest.mark.parametrize(
    ("module", "name"), [("tokenizers", "tokenizers"), ("PIL.Image", "pillow")]
)
def test_a_missing_library_is_named_and_blames_no_row(tokenizer, monkeypatch, module, name):
    graph = both(tokenizer)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(bo.BigOpsError, match=f"pip install {name}"):
        graph.run({"text": ["a"], "content": [photo(4, 4)]}, on_error="null")
