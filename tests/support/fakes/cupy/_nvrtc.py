"""cupy.cuda.nvrtc, as of CUDA 13.0. Its "binary" is text: the target on the first line, and then the source."""

import re

import _world
from _world import Misuse

_programs = {}


class NVRTCError(RuntimeError):
    pass


def getSupportedArchs():
    if "nvrtc" in _world.SPEC["missing"]:
        raise RuntimeError("CuPy failed to load libnvrtc.so.13: cannot open shared object file")
    return (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)


def getVersion():
    """Return a version that no real NVRTC has, so that the cache never gives a stand-in's kernel to a real GPU."""
    return 13, -1


def createProgram(source, _name, _headers, _header_names):
    program = {"source": source}
    _programs[id(program)] = program
    return id(program)


def compileProgram(program, options):
    (target,) = [option.removeprefix("-arch=") for option in options if option.startswith("-arch=")]
    if int(re.fullmatch(r"(?:sm|compute)_(\d+)a?", target)[1]) not in getSupportedArchs():
        raise NVRTCError("NVRTC_ERROR_INVALID_OPTION (5)")
    with (_world.ROOT / "compiled").open("a") as log:
        log.write(f"{target}\n")
    _programs[program]["target"] = target


def getProgramLog(_program):
    return "nvrtc: error: invalid value for --gpu-architecture (-arch)"


def getPTX(program):
    return "{target}\n{source}".format(**_programs[program]).encode()


def getCUBIN(program):
    if not _programs[program]["target"].startswith("sm_"):
        raise Misuse("A virtual architecture has no binary")
    return getPTX(program)


def destroyProgram(program):
    del _programs[program]
