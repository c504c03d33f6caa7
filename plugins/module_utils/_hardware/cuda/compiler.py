"""Compiles kernels with NVRTC. The results are cached, so a node compiles each kernel once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ..._core.cache import cached
from ..._core.problem import LIBRARY, Problem
from ..compute import CompileTarget
from .errors import error_code


@contextlib.contextmanager
def compiler_errors_explained() -> Iterator[None]:
    """Turn any error that is not CUDA's own into a Problem that names NVRTC."""
    try:
        yield
    except Exception as error:
        if error_code(error) is not None:
            raise
        cause = " ".join(str(error).split())[:300]
        raise Problem(LIBRARY, f"NVRTC is missing, or cannot compile for this GPU: {cause}") from None


def target_for(nvrtc: Any, architecture: int) -> CompileTarget:
    """Return the GPU's own architecture if NVRTC knows it, and otherwise the newest older one that NVRTC knows."""
    known = max((each for each in nvrtc.getSupportedArchs() if each <= architecture), default=architecture)
    return CompileTarget(known, native=known == architecture)


def architecture_option(target: CompileTarget) -> str:
    """Return the value of NVRTC's option -arch."""
    if target.has_warpgroups:
        return f"sm_{target.architecture}a"
    if target.native:
        return f"sm_{target.architecture}"
    return f"compute_{target.architecture}"


def compile_for(nvrtc: Any, source: str, target: CompileTarget) -> bytes:
    options = [f"-arch={architecture_option(target)}", "--device-as-default-execution-space"]

    def compile_now() -> bytes:
        program = nvrtc.createProgram(source, "kernels.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            return bytes(nvrtc.getCUBIN(program) if target.native else nvrtc.getPTX(program))
        except nvrtc.NVRTCError as error:
            raise RuntimeError(f"{error} {nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)

    return cached("kernel", f"{nvrtc.getVersion()} {options}\n{source}", compile_now)
