"""What the back end does with each primitive. A new one must be added to one of these lists."""

import bigops.training  # noqa: F401 (It has primitives of its own.)
from bigops.backends.onnx.backend import _LEFT_ALONE
from bigops.backends.onnx.table import find_rule
from bigops.core.ir import PRIMITIVES

IN_REGIONS = """
    abs acos acosh add all and any argmax argmin argsort asin asinh atan atan2 atanh avg_pool
    broadcast_to cast ceil check composite concat constant conv conv_transpose cos cosh cumsum dim
    divide ensure_shape equal erf exp expand_dims expm1 floor floor_divide fmod gather iota isinf
    isnan left_shift less less_equal log log1p log_softmax matmul max max_pool maximum mean min
    minimum multiply negative not not_equal opaque or patches permute pow prod remainder reshape
    right_shift round selection sigmoid sign sin sinh slice softmax sqrt squeeze stop_gradient
    subtract sum tan tanh top_k trunc unpatch where xor
"""
IN_EXPORTS_ONLY = """
    argwhere erfc fft null parameter position_in scatter sum_to switch
    tree_ensemble while
"""
NEVER = """
    category_hash center_crop checksum code_points column_is count_terms decode_image decode_raw
    detokenize fill_null find fingerprint_bucket format_number hash_buckets hash_text in_training
    interventional_shap is_null join_text lgamma library_step locate_tokens lookup_tokens map_text
    numpy_function over_batch over_rows parse_examples parse_pairs placeholder polygamma
    pooled_matmul pooled_scatter pooled_sum region resize_image slice_text split_text string_hash
    generate substring token_windows tokenize tree_shap
"""
IN_TRAINING_STEPS = """
    dropout_mask erf_single keep_where matmul_ragged normalise_minibatch
    normalise_minibatch_backward over_minibatch sum_to_ragged
"""


def test_every_primitive_is_in_its_list():
    lowered = {name for name, primitive in PRIMITIVES.items() if find_rule(primitive)}
    branching = {name for name in lowered - {"composite", "selection"} if PRIMITIVES[name].evaluate}
    assert lowered - _LEFT_ALONE - branching == set(IN_REGIONS.split())
    assert lowered & (_LEFT_ALONE | branching) == set(IN_EXPORTS_ONLY.split())
    assert PRIMITIVES.keys() - lowered == {*NEVER.split(), *IN_TRAINING_STEPS.split()}
