"""The errors that bigops raises on purpose."""


class BigOpsError(Exception):
    """Base of every error that bigops raises on purpose."""


class GraphError(BigOpsError):
    """A graph cannot be built or bound to its data: wrong dtypes, shapes, names or options."""


class BadRowError(BigOpsError):
    """A row has no answer. ``on_error="null"`` reports it in the column ``_error`` instead."""


class ModelError(BigOpsError):
    """A model cannot be loaded, imported, saved or exported."""


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise GraphError(f"{option}={value!r} is not known. Use one of: {', '.join(choices)}.")
