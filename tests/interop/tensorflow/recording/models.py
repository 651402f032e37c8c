"""Keras models. Each function gets that version of Keras's layers."""

import tempfile
from pathlib import Path

from kinds import case, floats, ints, keras2, keras3, texts

BOTH = [keras3, keras2]


@case(ints(-5, pool=[0, 1, 2, 3, 4, 5]), export=BOTH)
def recurrent(L, ids):
    x = L.Embedding(6, 3, mask_zero=True)(ids)
    x = L.Bidirectional(L.LSTM(2, return_sequences=True))(x)
    x = L.GRU(3, return_sequences=True)(x)
    return [L.SimpleRNN(2)(x), L.GlobalAveragePooling1D()(x)]


@case(floats(-4, 3), export=BOTH)
def sequences(L, x):
    y, *state = L.LSTM(2, return_sequences=True, return_state=True)(x)
    y = L.LSTM(2, go_backwards=True)(L.Conv1D(2, 2, padding="causal", dilation_rate=2)(y), state)
    z = L.GRU(2, reset_after=False)(L.MaxPooling1D(2, padding="same")(L.Masking()(x)))
    return L.Dense(2, "softmax")(L.Concatenate()([y, z]))


@case(floats(-4, 4), export=BOTH)
def attention(L, x):
    y = L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)
    y = L.Dense(4, "gelu")(L.LayerNormalization()(x + L.Dropout(0.5)(y)))
    return [
        L.Attention(use_scale=True)([y, x]),
        L.GlobalMaxPooling1D()(L.AdditiveAttention()([y, x])),
    ]


@case(floats(-6, -5, 2), export=BOTH)
def vision(L, x):
    x = L.ZeroPadding2D(((1, 0), (0, 1)))(L.Rescaling(0.5, 1)(x))
    x = L.ReLU(6)(L.BatchNormalization()(L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2)(x)))
    x = L.GroupNormalization(2)(L.SeparableConv2D(4, 2, padding="same", dilation_rate=2)(x))
    x = L.PReLU(shared_axes=[1, 2])(L.Conv2DTranspose(2, 3, 2, "same")(x))
    x = L.Cropping2D(1)(L.UpSampling2D(interpolation="bilinear")(L.AveragePooling2D(2)(x)))
    y = L.Resizing(3, 3)(L.UpSampling2D()(L.Conv2D(2, 1, groups=2, activation="swish")(x)))
    return [L.Flatten()(y), L.UnitNormalization()(L.GlobalAveragePooling2D()(x))]


@case(floats(3, 4, 4, 1), export=[keras3])
def video(L, x):
    y = L.ConvLSTM2D(1, 2)(x)
    z = L.Conv3DTranspose(1, 2)(L.MaxPooling3D()(L.Conv3D(2, 2)(x)))
    return [y, L.Permute((2, 1))(L.Reshape((2, -1))(z)), L.TimeDistributed(L.Conv2D(1, 3))(x)]


@case(
    texts(1, pool=["red", "green", "pink", "teal"]),
    ints(2, pool=[1, 5, 9, 12], dtype="int64"),
    floats(2),
    export=BOTH,
)
def tabular(L, colour, code, amount):
    parts = [
        L.StringLookup(vocabulary=["green", "red"], output_mode="one_hot", num_oov_indices=2)(
            colour
        ),
        L.IntegerLookup(vocabulary=[12, 1, 5], output_mode="count")(code),
        L.CategoryEncoding(3, "multi_hot")(L.Hashing(3)(code)),
        L.CategoryEncoding(3, "multi_hot")(L.Discretization([-0.5, 0.5])(amount)),
        L.Normalization(mean=[1, 2], variance=[4, 9])(amount),
    ]
    return parts


@case(texts(1, pool=["The cat, the DOG!", "", "a cat", "dog  dog bird the the cat"]), export=BOTH)
def text(L, x):
    (file := Path(tempfile.mkdtemp()) / "words.txt").write_text("the\ncat\ndog\n")
    ids = L.TextVectorization(vocabulary=str(file), output_sequence_length=5)(x)
    counts = L.TextVectorization(
        vocabulary=["cat", "the cat", "dog dog"], ngrams=2, output_mode="count"
    )(x)
    return [L.GlobalAveragePooling1D()(L.Embedding(5, 2)(ids)), counts]
