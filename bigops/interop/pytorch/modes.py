"""A module's training mode: how it differs from evaluation, and marking that in a trace.

One trace serves both modes. It is made in training mode, with each dropout and batch norm written
as in evaluation and marked. That is right only if the modes differ in nothing else, so both are
first run and compared, call by call.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from bigops.interop.onnx.training import DOMAIN
from bigops.interop.pytorch.tensors import REJECTIONS, name_results
from bigops.primitives.control.training import CUMULATIVE

# For channel dropouts: the rank of an input that has no batch axis.
_UNBATCHED: Final = {"dropout1d": 2, "dropout2d": None, "dropout3d": 4}
_DROPOUTS: Final = ("dropout", *_UNBATCHED)
# The mode changes only the plain numbers among these functions' arguments.
_MODAL: Final = frozenset(
    """batch_norm gru lstm multi_head_attention_forward rnn_relu rnn_tanh
    scaled_dot_product_attention""".split()
)


@contextmanager
def _keeping_modes(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def evaluation_mode(module: Any) -> Iterator[None]:
    """Without dropout or gradients, and back to each part's own mode afterwards."""
    import torch

    with _keeping_modes(module), torch.no_grad():
        module.eval()
        yield


@contextmanager
def training_mode(module: Any) -> Iterator[None]:
    """A module that is partly in training mode stays so: that is how a batch norm is frozen."""
    import torch

    norms = (p for p in module.modules() if isinstance(p, torch.nn.modules.batchnorm._BatchNorm))
    averaging = [part for part in norms if part.momentum is None]
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    with _keeping_modes(module), torch.random.fork_rng(devices=[]):
        if not any(part.training for part in module.modules()):
            module.train()
        try:
            for part in averaging:  # It would read its counter, which no trace can.
                part.momentum = CUMULATIVE
            yield
        finally:
            for part in averaging:
                part.momentum = None
            for buffer, before in buffers:
                buffer.data.copy_(before)


def _intercept(handle: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]) -> Any:
    """A context in which each call of PyTorch goes to `handle`."""
    import torch

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handle(call, args, kwargs or {})

    return Mode()


@dataclass(frozen=True)
class Survey:
    """reached, sparse: the ids of the parameters that get a gradient, and of sparse embeddings.

    problem: why a graph cannot be trained as the module would be.
    """

    reached: set[int] = field(default_factory=set)
    sparse: set[int] = field(default_factory=set)
    needs_marks: bool = False
    problem: str = ""


class _Origin(NamedTuple):
    """calls: a hash of all that made a tensor. unseen: what it read without gradients."""

    tensor: Any
    calls: int
    unseen: frozenset[Any] = frozenset()


class _Recording:
    """One run of a module, without its dropout."""

    def __init__(self, module: Any, row: Mapping[str, Any]) -> None:
        import torch

        self.names: set[str] = set()
        with torch.inference_mode(False), torch.enable_grad():
            given = {name: tensor.clone() for name, tensor in row.items()}
            known = (*module.parameters(), *module.buffers(), *given.values())
            self._origins = {id(tensor): _Origin(tensor, i) for i, tensor in enumerate(known)}
            with _intercept(self._record):
                returned = module(**given)
        self.results = [self._origin(tensor) for tensor in name_results(returned).values()]

    def _origin(self, tensor: Any) -> _Origin:
        return self._origins.get(id(tensor)) or _Origin(tensor, hash(tensor.shape))

    def _record(self, call: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        import torch
        from torch.utils._pytree import tree_leaves

        self.names.add(name := getattr(call, "__name__", ""))
        if name in _DROPOUTS and args:
            return args[0]
        result, given = call(*args, **kwargs), tree_leaves((args, kwargs))
        read = [self._origin(x) for x in given if torch.is_tensor(x)]
        plain = () if name in _MODAL else tuple(repr(x) for x in given if not torch.is_tensor(x))
        unseen = frozenset().union(*(origin.unseen for origin in read))
        if not torch.is_grad_enabled() or call == torch.Tensor.data.__get__:
            unseen |= {origin.tensor for origin in read if origin.tensor.requires_grad}
        made = filter(torch.is_tensor, tree_leaves(args[0] if name == "__setitem__" else result))
        for i, tensor in enumerate(made):
            calls = hash((name, i, plain, *(origin.calls for origin in read)))
            self._origins[id(tensor)] = _Origin(tensor, calls, unseen)
        return result


def survey_module(module: Any, row: Mapping[str, Any]) -> Survey:
    """Run both modes on `row`. The module is left as it was."""
    try:
        with evaluation_mode(module):
            scoring = _Recording(module, row)
        with training_mode(module):
            training = _Recording(module, row)
    except (*REJECTIONS, AttributeError) as error:
        wanted = {id(weight) for weight in module.parameters() if weight.requires_grad}
        return Survey(wanted, problem=f"it fails in training mode ({str(error)[:200]})")
    reached, problem = _find_reached([origin.tensor for origin in training.results]), ""
    unseen = (tensor for origin in training.results for tensor in origin.unseen)
    if [origin.calls for origin in scoring.results] != [o.calls for o in training.results]:
        problem = "its training mode differs in more than dropout and batch norm"
    elif any(tensor.grad_fn or id(tensor) in reached for tensor in unseen):
        problem = "it has a backward pass of its own, or reads a trained value under no_grad"
    elif any(getattr(part, "scale_grad_by_freq", False) for part in module.modules()):
        problem = "an embedding has scale_grad_by_freq"
    sparse = {id(part.weight) for part in module.modules() if getattr(part, "sparse", 0) is True}
    marked = not training.names.isdisjoint((*_DROPOUTS, *_MODAL, "detach", "embedding"))
    return Survey(reached, sparse, marked, problem)


def _find_reached(outputs: Sequence[Any]) -> set[int]:
    seen, waiting = set(), [tensor.grad_fn for tensor in outputs]
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += (earlier for earlier, _ in step.next_functions)
    return {id(step.variable) for step in seen if hasattr(step, "variable")}


@contextmanager
def marking(module: Any) -> Iterator[None]:
    """While it is traced, the module's `forward` leaves the marks of `onnx.training`."""
    with ExitStack() as hooks, ExitStack() as inside:

        def enter(*_: Any) -> None:
            inside.enter_context(_intercept(_mark_call))

        hooks.enter_context(module.register_forward_pre_hook(enter))
        leave = module.register_forward_hook(lambda *_: inside.close(), always_call=True)
        hooks.enter_context(leave)
        yield


def _mark_call(call: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    import torch

    def mark(op: str, y: Any, *others: Any, **attributes: Any) -> Any:
        like = {"dtype": y.dtype, "shape": y.shape, "version": 1}
        return torch.onnx.ops.symbolic(f"{DOMAIN}::{op}", [y, *others], attributes, **like)

    name = getattr(call, "__name__", "")
    if name == "detach" and args and args[0].is_floating_point():
        return mark("Detach", args[0])
    marked = name in (*_DROPOUTS, "batch_norm", "embedding")
    if not marked or call is not getattr(torch.nn.functional, name):
        return call(*args, **kwargs)
    (bound := inspect.signature(call).bind(*args, **kwargs)).apply_defaults()
    given, x = bound.arguments, bound.arguments["input"]
    if name in _DROPOUTS:
        if not (given["training"] and given["p"]):
            return x
        axes = {} if name == "dropout" else {"axes": 1 if x.ndim == _UNBATCHED[name] else 2}
        return mark("Dropout", x, rate=float(given["p"]), **axes)
    if name == "embedding" and given["padding_idx"] is not None:
        return mark("Padding", call(**given), x == given["padding_idx"] % len(given["weight"]))
    if name == "batch_norm" and given["training"] and given["running_mean"] is not None:
        read = [given[key] for key in ("running_mean", "running_var", "weight", "bias")]
        numbers = {"momentum": float(given["momentum"]), "epsilon": float(given["eps"])}
        return mark("BatchNorm", call(**{**given, "training": False}), x, *read, **numbers)
    return call(*args, **kwargs)
