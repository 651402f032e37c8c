"""Labels of the user's own choice, from a model of entailment, as transformers' pipeline gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.types import Array
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.network import open_network, output_of
from bigops.interop.huggingface.options import Options
from bigops.interop.huggingface.text import open_text
from bigops.interop.huggingface.windows import concat_steps
from bigops.modules import Graph

_TEMPLATE: Final = "This example is {}."


def build_labeller(model: Model, options: Options) -> Graph:
    options.allow(
        "picks among labels", "labels", "hypothesis_template", "multi_label", "max_length"
    )
    labels, entails = _read_labels(options.labels), _find_entailment(model)
    hypotheses = _fill_template(options.hypothesis_template or _TEMPLATE, labels)
    text, (reader, file) = Input("text", "string"), open_text(model, {}, options)
    reader.check_room(list(hypotheses))
    feed = reader.build_feed([text, Input("hypothesis", "string")])
    network = open_network(model, "AutoModelForSequenceClassification", feed, file)
    apart = options.multi_label or len(labels) == 1

    def weigh_label(i: Value) -> Sequence[Value]:
        tokens = reader.tokenize_premise(text, fn.take(hypotheses, i))
        logits = output_of(network(reader.name_tokens(*tokens)), 1, "logits")
        against = logits[0 if entails else -1] if apart else 0
        return [(logits[entails] - against)[None]]

    (logits,) = concat_steps(fn.asarray(len(labels)), weigh_label, ["float32"])
    logits = fn.ensure_shape(logits, (len(labels),))
    outputs = {
        "prediction": fn.take(np.array(labels, object), fn.argmax(logits)),
        "probability": fn.sigmoid(logits) if apart else fn.softmax(logits),
    }
    return Graph([text], outputs, metadata={"probability": {"labels": labels}})


def _read_labels(given: Any) -> list[str]:
    """As in the pipeline, one string holds labels between commas."""
    labels = list(filter(None, map(str.strip, given.split(",")))) if type(given) is str else given
    listed = list(labels) if isinstance(labels, Sequence | np.ndarray) else []
    if not all(isinstance(x, str) for x in listed) or not 0 < len(listed) == len(set(listed)):
        raise ModelError(f"labels is a list of different strings, but got {str(given)[:100]}.")
    return list(map(str, listed))


def _fill_template(template: str, labels: Sequence[str]) -> Array:
    try:
        if template.format("a") != template.format("b"):
            return np.array(list(map(template.format, labels)), object)
    except (AttributeError, LookupError, ValueError):
        pass
    raise ModelError(f"hypothesis_template needs one {{}} for the label, but is {template!r}.")


def _find_entailment(model: Model) -> int:
    own = model.config.get("label2id") or {name: i for i, name in enumerate(model.list_labels())}
    for name, position in own.items():
        if name.lower().startswith("entail"):
            return int(position)
    raise ModelError(
        f"labels= needs a model of entailment, but its own labels are {str(list(own))[:100]}. "
        'Choose one trained on NLI, with "entailment" in the label2id of its config.json.'
    )
