"""The document that XGBoost saves as JSON or UBJSON, and all the keys that it may have."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, Final

from bigops.interop.boosters import ubjson
from bigops.interop.keys import Keys

_TREE: Final = Keys(
    read="left_children right_children split_indices split_conditions default_left sum_hessian "
    "base_weights leaf_weights split_type categories categories_nodes categories_segments "
    "categories_sizes",
    no_effect="id parents loss_changes leaf_child_counts",
    parts={"tree_param": Keys("size_leaf_vector", "num_deleted num_feature num_nodes")},
)
_MODEL: Final = Keys(
    read="tree_info iteration_indptr weight_drop weights",
    no_effect="boosted_rounds",
    parts={
        "trees": _TREE,
        "gbtree_model_param": Keys("num_parallel_tree", "num_trees size_leaf_vector"),
        "cats": Keys("", "feature_segments sorted_idx", {"enc": Keys("offsets values type")}),
    },
)
# These shape the gradients in training, and none of them the link function.
_OBJECTIVE: Final = Keys(
    read="name",
    no_effect="ti+ tj-",
    parts={
        "aft_loss_param": Keys(no_effect="aft_loss_distribution aft_loss_distribution_scale"),
        "expectile_loss_param": Keys(no_effect="expectile_alpha"),
        "lambda_rank_param": Keys(no_effect="fix_list_weight num_pairsample"),
        "lambdarank_param": Keys(
            no_effect="lambdarank_bias_norm lambdarank_normalization lambdarank_pair_method "
            "lambdarank_num_pair_per_sample lambdarank_score_normalization lambdarank_unbiased "
            "ndcg_exp_gain"
        ),
        "poisson_regression_param": Keys(no_effect="max_delta_step"),
        "pseudo_huber_param": Keys(no_effect="huber_slope"),
        "pseduo_huber_param": Keys(no_effect="huber_slope"),  # As an old version spelt it.
        "quantile_loss_param": Keys(no_effect="quantile_alpha"),
        "reg_loss_param": Keys(no_effect="scale_pos_weight"),
        "softmax_multiclass_param": Keys(no_effect="num_class"),
        "tweedie_regression_param": Keys(no_effect="tweedie_variance_power"),
    },
)
_BOOSTER: Final = Keys(
    read="name weight_drop",
    parts={"model": _MODEL, "gbtree": Keys("", "name", {"model": _MODEL})},
)
_LEARNER: Final = Keys(
    read="attributes feature_names feature_types",  # Users may set attributes of any name.
    parts={
        "gradient_booster": _BOOSTER,
        "learner_model_param": Keys(
            "base_score num_class num_feature num_target", "boost_from_average"
        ),
        "objective": _OBJECTIVE,
    },
)
KEYS: Final = Keys("version", parts={"learner": _LEARNER})


def parse_document(data: bytes) -> Mapping[str, Any]:
    """The model. A snapshot holds it beside the settings of its training."""
    document = json.loads(data) if re.match(rb'\s*\{\s*"', data) else ubjson.parse(data)
    model: Mapping[str, Any] = document.get("Model", document)
    return model
