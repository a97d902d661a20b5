"""Device errors as data: the exception that drivers raise, and the record that carries one between processes.

Programs decide by `code` and `coil_may_be_on`, which are stable between releases, and never by the text.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

DEFAULT_CODE = "device_fault"  # of an error that has only a message, such as a custom driver's


class FaultRecord(NamedTuple):
    """One fault, with the fields of DeviceError. `str()` gives "message: expected E, got A; hint"."""

    code: str
    message: str
    expected: str | None = None
    actual: str | None = None
    hint: str | None = None
    coil_may_be_on: bool = False
    sensor: int | None = None  # 1 to 8, if the fault concerns one sensor of the ring

    def __str__(self) -> str:
        labelled_values = (("expected", self.expected), ("got", self.actual))
        values = ", ".join(f"{label} {value}" for label, value in labelled_values if value is not None)
        return self.message + (f": {values}" if values else "") + (f"; {self.hint}" if self.hint else "")


class DeviceError(Exception):
    """A device is missing or faulty. A custom driver can raise it like any other exception.

    `arguments` form the `message`, which names the device, and `code` identifies the kind of fault.
    `expected` and `actual` are the required and the observed value, with their units. `hint` says what to
    check. `coil_may_be_on` is true if a coil could not be confirmed as switched off.
    """

    # Defaults for a custom driver's subclass that does not call __init__.
    message = ""
    code = DEFAULT_CODE
    expected: str | None = None
    actual: str | None = None
    hint: str | None = None
    coil_may_be_on = False

    def __init__(
        self,
        *arguments: object,
        code: str = DEFAULT_CODE,
        expected: str | None = None,
        actual: str | None = None,
        hint: str | None = None,
        coil_may_be_on: bool = False,
    ) -> None:
        super().__init__(*arguments)
        self.message = Exception.__str__(self)
        self.code = code
        self.expected = expected
        self.actual = actual
        self.hint = hint
        self.coil_may_be_on = coil_may_be_on

    def __str__(self) -> str:
        return format_faults(get_fault_records(self))


class DeviceErrorGroup(DeviceError):
    """One or more `faults` that together made an operation fail, such as one for each port that was tried.

    Its fields are those of the first, except that `coil_may_be_on` is true if it is true for any.
    """

    def __init__(self, faults: Sequence[FaultRecord]) -> None:
        first_fault = faults[0]
        super().__init__(
            first_fault.message,
            code=first_fault.code,
            expected=first_fault.expected,
            actual=first_fault.actual,
            hint=first_fault.hint,
            coil_may_be_on=any(fault.coil_may_be_on for fault in faults),
        )
        self.faults = tuple(faults)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.faults,)


def get_fault_records(error: BaseException) -> tuple[FaultRecord, ...]:
    """Return the faults in `error`. An exception other than DeviceError gives only its text."""
    if isinstance(error, DeviceErrorGroup):
        return error.faults
    if not isinstance(error, DeviceError):
        return (FaultRecord(DEFAULT_CODE, str(error)),)
    # A custom driver may pass an exception or a number, but the health message carries only text.
    expected, actual, hint = (
        None if value is None else str(value) for value in (error.expected, error.actual, error.hint)
    )
    message = str(error.message) or BaseException.__str__(error)
    return (FaultRecord(str(error.code), message, expected, actual, hint, bool(error.coil_may_be_on)),)


def format_faults(faults: Iterable[FaultRecord]) -> str:
    """Return the text of all `faults` on one line."""
    return " | ".join(map(str, faults))


def wrap_error(
    error: Exception, context: str, code: str | None = None, coil_may_be_on: bool = False
) -> DeviceError:
    """Return `error` as a DeviceError whose message begins with `context`, keeping its values and its hint.

    `code` replaces the error's own, if it is given. `coil_may_be_on` can set that flag, but never clears it.
    """
    fault = get_fault_records(error)[0]
    return DeviceError(
        f"{context}: {fault.message}",
        code=code or fault.code,
        expected=fault.expected,
        actual=fault.actual,
        hint=fault.hint,
        coil_may_be_on=coil_may_be_on or (isinstance(error, DeviceError) and error.coil_may_be_on),
    )


@contextmanager
def translate_errors(
    error_types: tuple[type[Exception], ...], message: str, *, code: str, expected: str, hint: str
) -> Iterator[None]:
    """Convert a library's exception of one of `error_types` to a DeviceError, with its text as `actual`.

    `message`, `code`, `expected` and `hint` are the other fields of that error.
    """
    try:
        yield
    except error_types as error:
        error_text = " ".join(str(error).split())
        raise DeviceError(
            message, code=code, expected=expected, actual=f"'{error_text}'", hint=hint
        ) from error
