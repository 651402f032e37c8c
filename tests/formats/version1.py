"""The primitives and attributes that a file of version 1 can hold. This never changes."""

_ATTRIBUTES = {
    "abs acos acosh add and argwhere asin asinh atan atan2 atanh ceil cos cosh divide equal "
    "erf erfc exp expm1 fill_null floor floor_divide fmod iota is_null isinf isnan left_shift "
    "less less_equal lgamma log log1p matmul multiply negative not not_equal or pooled_matmul "
    "pooled_sum pow remainder right_shift round sigmoid sign sin sinh sqrt stop_gradient "
    "string_hash substring subtract sum_to tan tanh trunc where xor": "",
    "all any expand_dims max mean min permute prod squeeze sum": "axes",
    "argmax argmin argsort concat cumsum dim gather log_softmax softmax": "axis",
    "avg_pool": "ceil_mode count_include_pad dilations kernel pads strides",
    "broadcast_to ensure_shape reshape": "shape",
    "cast": "dtype wrap",
    "check": "message",
    "constant parameter": "dtype value",
    "conv": "dilations groups pads strides",
    "conv_transpose": "dilations groups strides",
    "fft": "inverse",
    "fingerprint_bucket": "buckets",
    "hash_buckets": "delimiter size",
    "in_training": "rate role",
    "join_text": "delimiter",
    "lookup_tokens": "buckets delimiter vocabulary",
    "map_text": "function options",
    "max_pool unpatch": "ceil_mode dilations kernel pads strides",
    "maximum minimum": "ties",
    "null placeholder": "dtype shape shared",
    "opaque": "model op results",
    "over_rows": "kind",
    "parse_pairs": "delimiter dtype separator",
    "patches": "ceil_mode dilations fill kernel pads strides",
    "polygamma": "order",
    "pooled_scatter": "axis shape",
    "position_in": "keys",
    "scatter": "axis mode",
    "slice": "axis start step stop",
    "split_text": "most separator",
    "switch": "branches",
    "tree_ensemble": "children column combine equality feature missing roots threshold values "
    "width",
    "while": "body max_iterations test",
}
ATTRIBUTES = {
    name: set(attrs.split()) for names, attrs in _ATTRIBUTES.items() for name in names.split()
}
