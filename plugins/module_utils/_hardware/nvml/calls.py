"""Calls NVML through pynvml. A call that this GPU, driver or pynvml does not support returns None."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._core.problem import DRIVER_MISMATCH, DRIVER_NOT_LOADED, HIDDEN, LOST, Problem
from ..._core.repair import REBOOT, RESET, SERVICE
from ..._core.untyped import Json

# NVML's error codes.
NOT_FOUND = 6
_NO_PERMISSION, _TIMEOUT, _CORRUPT_INFOROM, _MISMATCH, _UNKNOWN = 4, 10, 14, 18, 999
# The NVML errors after which a GPU cannot be used, each with its action and ladder. None means those of gpu.lost.
_FATAL = {
    8: ("Power the node off, and check the GPU's power cables.", SERVICE),
    11: ("Reboot the node. If it happens again, check the BIOS's and the kernel's interrupt settings.", REBOOT),
    15: (None, None),
    16: ("Reset the GPU, then retest.", RESET),
}
# The member of NVML's value union that holds a field's value, by the field's valueType.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


def _describe(error: Any) -> str:
    return f"NVML error {error.value} ({error})"


def _lost_gpu(verb: str, error: Any) -> Problem:
    action, repair = _FATAL.get(error.value, (None, None))
    return Problem(LOST, f"The driver cannot {verb} the GPU: {_describe(error)}.", action, repair)


def _as_text(answer: str | bytes | None) -> str | None:
    """Old releases of pynvml return bytes. Bytes that are not UTF-8 count as no answer."""
    try:
        return answer.decode() if isinstance(answer, bytes) else answer
    except UnicodeDecodeError:
        return None


class Nvml:
    """The calls that concern no single GPU."""

    def __init__(self) -> None:
        import pynvml

        self.binding: Any = pynvml
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            if error.value in _FATAL:
                raise _lost_gpu("open", error) from None
            check = {_MISMATCH: DRIVER_MISMATCH, _NO_PERMISSION: HIDDEN}.get(error.value, DRIVER_NOT_LOADED)
            raise Problem(check, f"The driver does not answer: {_describe(error)}.") from None

    def ask(self, name: str, *arguments: object) -> Any:
        """Return the answer of nvml<name>."""
        try:
            return getattr(self.binding, f"nvml{name}")(*arguments)
        except (self.binding.NVMLError, AttributeError, UnicodeDecodeError):
            return None

    def text(self, name: str, *arguments: object) -> str | None:
        return _as_text(self.ask(name, *arguments))

    def handle_by(self, kind: str, key: object) -> Handle:
        """Look up a GPU by `key`. `kind` says what the key is: "Index" or "UUID"."""
        try:
            return Handle(self, getattr(self.binding, f"nvmlDeviceGetHandleBy{kind}")(key))
        except self.binding.NVMLError as error:
            if error.value == _NO_PERMISSION:
                raise Problem(HIDDEN, f"The driver cannot open the GPU: {_describe(error)}.") from None
            raise _lost_gpu("open", error) from None


class Handle:
    """Makes NVML calls about one GPU, and remembers which of them failed."""

    def __init__(self, nvml: Nvml, handle: object) -> None:
        self.nvml = nvml
        self.handle = handle
        self.corrupt_inforom = False
        self.failed_calls: set[str] = set()
        self.last_errors: dict[str, int] = {}  # the last error code of each NVML call, keyed by the call's name

    def ask(self, name: str, *arguments: object, needed: bool = False, otherwise: object = None) -> Any:
        """Return the answer of nvmlDevice<name>, or `otherwise` if the call fails.

        Raises Problem if the GPU is lost, or if a `needed` call fails.
        """
        function = getattr(self.nvml.binding, f"nvmlDevice{name}", None)
        if function is None:
            return otherwise
        try:
            return function(self.handle, *arguments)
        except self.nvml.binding.NVMLError as error:
            if needed or error.value in _FATAL:
                raise _lost_gpu("reach", error) from None
            self.last_errors[name] = error.value
            if error.value == _CORRUPT_INFOROM:
                self.corrupt_inforom = True
            if error.value in (_UNKNOWN, _TIMEOUT):
                self.failed_calls.add(f"nvmlDevice{name}")
            return otherwise
        except UnicodeDecodeError:  # pynvml decodes text itself, and a sick GPU can answer with any bytes.
            return otherwise

    def succeeds(self, name: str, *arguments: object) -> bool:
        """Make a call that returns nothing, and return whether it worked."""
        return self.ask(name, *arguments, otherwise=False) is not False

    def text(self, name: str, *, needed: bool = False) -> str | None:
        text = _as_text(self.ask(name, needed=needed))
        if needed and text is None:
            raise Problem(LOST, f"The driver's answer to nvmlDevice{name} is not text.")
        return text

    def flag(self, name: str, *arguments: object) -> bool | None:
        """Return an on-or-off answer. If NVML gives the current and the pending state, return the current one."""
        answer = self.ask(name, *arguments)
        if answer is None:
            return None
        return bool(answer[0] if isinstance(answer, (list, tuple)) else answer)

    def watts(self, name: str) -> float | None:
        milliwatts = self.ask(name)
        return None if milliwatts is None else round(float(milliwatts) / 1000, 1)

    def structure(self, name: str, type_name: str, version: str | None = None) -> Any:
        """Make a call that fills in a C structure, and return that structure."""
        binding = self.nvml.binding
        if not hasattr(binding, type_name) or (version and not hasattr(binding, version)):
            return None
        structure = getattr(binding, type_name)()
        if version:
            structure.version = getattr(binding, version)
        return structure if self.succeeds(name, binding.byref(structure)) else None

    def fields(self, names: Mapping[str, str], scope: int | None = None) -> Json:
        """Read NVML fields. {"power": "POWER_INSTANT"} gives {"power": the value of NVML_FI_DEV_POWER_INSTANT}.

        For a field of one NVLink, `scope` is that link's number.
        """
        requests = {}
        for key, name in names.items():
            field = getattr(self.nvml.binding, f"NVML_FI_DEV_{name}", None)
            if field is not None:
                requests[key] = field if scope is None else (field, scope)
        values: Json = dict.fromkeys(names)
        if not requests:
            return values
        for key, answer in zip(requests, self.ask("GetFieldValues", list(requests.values()), otherwise=())):
            if answer.nvmlReturn in _FATAL:
                raise _lost_gpu("reach", self.nvml.binding.NVMLError(answer.nvmlReturn))
            if answer.nvmlReturn == 0:
                values[key] = getattr(answer.value, _VALUE_MEMBERS[answer.valueType])
        return values

    def field(self, name: str, scope: int | None = None) -> Any:
        return self.fields({name: name}, scope)[name]
