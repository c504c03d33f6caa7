"""cupy.cuda.driver."""

from _world import Misuse

from .. import _devices, _launches

CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 9
_INVALID_VALUE = 1


def funcSetAttribute(pointer, attribute, value):
    if (attribute, value) == (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 0):
        return
    if attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        raise Misuse(f"{attribute!r} is no attribute of a function")
    if value > _devices.enter("funcSetAttribute").spec["attributes"]["MaxSharedMemoryPerBlockOptin"]:
        raise _devices.CUDARuntimeError(_INVALID_VALUE)
    _launches.SHARED_LIMITS[pointer] = value
