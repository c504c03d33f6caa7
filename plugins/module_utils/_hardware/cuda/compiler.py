"""Compiles kernels with NVRTC, once for each node."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._core.cache import cached

HOPPER = 90


class CompileTarget(NamedTuple):
    architecture: int  # a compute capability, such as 86
    native: bool  # If not, the result is PTX, which the driver finishes. It knows every GPU that it runs.

    @property
    def has_warpgroups(self) -> bool:
        """Hopper's own tensor instructions, which no later architecture runs."""
        return self == (HOPPER, True)

    def __str__(self) -> str:
        return f"{'sm' if self.native else 'compute'}_{self.architecture}{'a' * self.has_warpgroups}"


def target_for(nvrtc: Any, own: int) -> CompileTarget:
    """If NVRTC does not know this GPU, the newest architecture before it that it does know."""
    older = max((each for each in nvrtc.getSupportedArchs() if each <= own), default=own)
    return CompileTarget(older, older == own)


def compile_for(nvrtc: Any, source: str, target: CompileTarget) -> bytes:
    options = [f"-arch={target}", "--device-as-default-execution-space"]

    def make() -> bytes:
        program = nvrtc.createProgram(source, "kernels.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            return bytes(nvrtc.getCUBIN(program) if target.native else nvrtc.getPTX(program))
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"{error} {nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)

    return cached("kernel", f"{nvrtc.getVersion()} {options}\n{source}", make)
