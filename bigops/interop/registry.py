"""An importer's rules, by the name of the source operator and by its version."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bigops.core.errors import ModelError
from bigops.interop.adapters import Rule


class Registry:
    """The rules of one `source`, such as ``"ONNX"``.

    In a table, an operator has one rule, or a rule for each version from which it holds.
    """

    def __init__(self, source: str, *tables: Mapping[str, Any]) -> None:
        self._source = source
        self._rules: dict[str, dict[int, Rule]] = {
            op: {0: rules} if isinstance(rules, Rule) else dict(rules)
            for table in tables
            for op, rules in table.items()
        }
        self._built_in = {rule for rules in self._rules.values() for rule in rules.values()}

    def is_built_in(self, rule: Rule) -> bool:
        return rule in self._built_in

    def __contains__(self, op: object) -> bool:
        return op in self._rules

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def register(self, op: str, rule: Rule, since: int = 0) -> None:
        """Import `op` by `rule` from the version `since` on, in place of any other rule."""
        if not isinstance(rule, Rule):
            raise ModelError(
                f"register takes a Rule, but got {rule!r}. Wrap it: Rule(function, ...)."
            )
        earlier = {v: old for v, old in self._rules.get(op, {}).items() if v < since}
        self._rules[op] = {**earlier, since: rule}

    def find(self, op: str, version: int | None = None) -> Rule | None:
        """The rule that holds at `version`, or else the newest."""
        rules = self._rules.get(op, {})
        return rules.get(max((v for v in rules if version is None or v <= version), default=-1))

    def operation_for(self, op: str) -> Callable[..., Any]:
        """The bigops operation or function that `op` is imported as."""
        if (rule := self.find(op)) is None:
            raise ModelError(
                f"No rule imports the {self._source} operator {op!r}. Add one with register."
            )
        operation: Callable[..., Any] = inspect.unwrap(rule.operation)
        return operation

    def name_of(self, operation: Any) -> str:
        """The operator that is imported as `operation`: a class, an instance or a function."""
        for op in self:
            if self.operation_for(op) in (operation, type(operation)):
                return op
        raise ModelError(f"No {self._source} operator is imported as {operation!r}.")
