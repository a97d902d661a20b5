"""Emulates a SCPI supply."""

import re
import time

from inspector_drivers.emulated.supply import EmulatedSupply

# Each keyword is accepted in its long form or its short form (the capitals), in either letter case.
WORDS = "SOURce CURRent VOLTage MEASure OUTPut STATe SYSTem ERRor REMote PROTection WDOG DELay CLEar"
SHORT_FORMS = {word.upper(): re.sub("[a-z]", "", word) for word in WORDS.split()}
OPTIONAL_WORDS = ("", "SOUR", "STAT")
QUANTITIES = {"CURR": "current", "VOLT": "voltage"}
SWITCH_WORDS = {"ON": True, "1": True, "OFF": False, "0": False}

NO_ERROR = '+0,"No error"'
BAD_PARAMETER = '-104,"Data type error"'
UNKNOWN_HEADER = '-113,"Undefined header"'
IN_LOCAL_MODE = '-201,"Invalid while in local"'
OUT_OF_RANGE = '-222,"Data out of range"'
QUEUE_LENGTH = 16


class EmulatedScpi(EmulatedSupply):
    """It has an error queue and, like a Keysight supply, a watchdog that latches when it trips."""

    # These differ between models.
    identity = b"EMULATED,PS-3005,SN0001,1.0"
    has_watchdog = True
    remote = True  # False for a model that accepts no setting before SYST:REM

    errors: tuple[str, ...] = ()
    _watchdog_on = False
    _watchdog_s = 60.0
    _last_command_s = 0.0
    _partial_line = b""

    def _parse_commands(self, data: bytes) -> list[bytes]:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        return [line.strip() for line in lines if line.strip()]

    def _execute_command(self, command: bytes) -> bytes:
        self._last_command_s = time.monotonic()
        header, _, parameter = command.decode("latin-1").upper().partition(" ")
        words = [SHORT_FORMS.get(word, word) for word in header.removesuffix("?").split(":")]
        name = ":".join(word for word in words if word not in OPTIONAL_WORDS)
        if header.endswith("?"):
            if answer := self._answer_query(name):
                return answer.encode("latin-1") + b"\n"
            error: str | None = UNKNOWN_HEADER
        else:
            try:
                error = self._execute_setting(name, parameter.strip())
            except KeyError, ValueError:
                error = BAD_PARAMETER
        if error:
            self.errors = (*self.errors, error)[:QUEUE_LENGTH]
        return b""

    def _answer_query(self, name: str) -> str | None:
        if name == "SYST:ERR":
            oldest_error = self.errors[0] if self.errors else NO_ERROR
            self.errors = self.errors[1:]
            return oldest_error
        answers = {"*IDN": self.identity.decode("latin-1"), "*OPC": "1", "OUTP": str(int(self.output_on))}
        for word, quantity in QUANTITIES.items():
            answers[word] = f"{self.settings[quantity]:+.5E}"
            answers[f"MEAS:{word}"] = f"{self._measure_output(quantity):+.5E}"
        return answers.get(name)

    def _execute_setting(self, name: str, parameter: str) -> str | None:
        """Return the SCPI error to queue, or None on success."""
        if name == "*CLS":
            self.errors = ()
        elif name == "SYST:REM":
            self.remote = True
        elif not self.remote:
            return IN_LOCAL_MODE
        elif name in QUANTITIES:
            return None if self._apply_setting(QUANTITIES[name], float(parameter)) else OUT_OF_RANGE
        elif name == "OUTP":
            self.output_on = SWITCH_WORDS[parameter]
        elif name == "OUTP:PROT:CLE":
            self._is_tripped = False
        elif name == "OUTP:PROT:WDOG" and self.has_watchdog:
            self._watchdog_on = SWITCH_WORDS[parameter]
        elif name == "OUTP:PROT:WDOG:DEL" and self.has_watchdog:
            self._watchdog_s = float(parameter)
        else:
            return UNKNOWN_HEADER
        return None

    def _apply_protection(self) -> None:
        if self._watchdog_on and time.monotonic() - self._last_command_s > self._watchdog_s:
            self._is_tripped = True
