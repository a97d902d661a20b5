"""The interface of a bench supply's driver, and the verified way to switch any supply off."""

import time
from typing import Literal, Protocol

from inspector_drivers.errors import DeviceError, wrap_error

Unit = Literal["A", "V"]

SUPPLY_ERRORS = (DeviceError, OSError)
OFF_ATTEMPT_COUNT = 4
OFF_RETRY_DELAY_S = 0.02
METER_ERROR_A = 0.005


class Supply(Protocol):
    """The seven methods that a custom supply driver implements.

    Each makes one attempt, takes 0.3 s at most, and raises DeviceError or OSError if it fails. The caller
    does the read-back and the retries. A query must ask the supply, and never return a cached value.
    """

    def identity(self) -> str:
        """Return the reply to *IDN?: the maker, the model, and the serial number where there is one."""

    def set_limit(self, unit: Unit, value: float) -> None:
        """Set the current limit (`unit` "A") or the voltage limit (`unit` "V") to `value`."""

    def limit(self, unit: Unit) -> float:
        """Return the current limit (`unit` "A") or the voltage limit (`unit` "V")."""

    def measure(self, unit: Unit) -> float:
        """Return the measured output current (`unit` "A") or output voltage (`unit` "V")."""

    def set_output(self, on: bool) -> None:
        """Enable the output if `on` is true, and otherwise disable it."""

    def output_on(self) -> bool:
        """Return whether the output is enabled."""

    def close(self) -> None:
        """Release the port."""


def switch_off_supply(supply: Supply) -> None:
    """Disable the output of `supply` without a ramp, and return once its status and its meter confirm that.

    The meter is read too, because one corrupt byte can look like a valid status. Without a confirmation, this
    raises a DeviceError with `coil_may_be_on` set, whichever of SUPPLY_ERRORS the driver raised.
    """
    last_error: Exception
    for _ in range(OFF_ATTEMPT_COUNT):
        # After any failure, repeating the command is more urgent than repeating the query.
        try:
            supply.set_output(False)
            if not supply.output_on() and abs(supply.measure("A")) <= METER_ERROR_A:
                return
            last_error = DeviceError(
                "supply",
                code="coil_off_unconfirmed",
                expected="the output off",
                actual="the output on",
                hint="switch it off by hand",
            )
        except SUPPLY_ERRORS as error:
            last_error = error
        time.sleep(OFF_RETRY_DELAY_S)
    raise wrap_error(
        last_error, "the coil may still be energised", code="coil_off_unconfirmed", coil_may_be_on=True
    )
