"""Errors that users see as one line without a traceback, and that programs identify by a stable code."""

from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_LISTED_PROBLEM_COUNT = 10


class CodedError(Exception):
    """An error whose parts are data. `str()` gives "message: expected E, got A; hint".

    `code` never changes between releases, whereas `message` and `hint` may be reworded. `expected` and
    `actual` are the required and the received value, with their units. `hint` says what the user can do.
    docs/reference/errors.md lists the codes.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str,
        expected: object = None,
        actual: object = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.expected = expected
        self.actual = actual
        self.hint = hint

    def __str__(self) -> str:
        labelled_values = (("expected", self.expected), ("got", self.actual))
        values = ", ".join(f"{label} {value}" for label, value in labelled_values if value is not None)
        return self.message + (f": {values}" if values else "") + (f"; {self.hint}" if self.hint else "")

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and the default would call __init__ without its keywords.
        return partial(type(self).__new__, type(self)), self.args, vars(self)


class InputError(CodedError, ValueError):
    """A file, option or model that cannot be used. The message names it and the position of the fault."""


def format_validation_error(error: ValidationError) -> str:
    """Return the problems in pydantic's `error` on one line, each with its dotted key."""
    problems = []
    for problem in error.errors()[:MAX_LISTED_PROBLEM_COUNT]:
        key_path = ".".join(str(part) for part in problem["loc"])
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            text = "unknown key" + ("" if key_path == key_path.lower() else " (keys are in lower case)")
        problems.append(f"{key_path}: {text}" if key_path else text)
    if unlisted_count := error.error_count() - len(problems):
        problems.append(f"and {unlisted_count} more")
    return "; ".join(problems)
