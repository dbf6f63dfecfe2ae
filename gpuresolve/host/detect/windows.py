"""Asks Windows for the names of the display adapters that are present, as Device Manager shows them."""

import sys

_DISPLAY_CLASS = "4d36e968-e325-11ce-bfc1-08002be10318"
_DIGCF_PRESENT = 2
_SPDRP_DEVICEDESC, _SPDRP_HARDWAREID = 0, 1
_AMD = "VEN_1002"


def amd_adapters() -> list[str]:
    """Nothing on other systems. The registry alone would also list cards that were taken out."""
    if sys.platform != "win32":
        return []
    import ctypes
    import uuid

    class DeviceInfo(ctypes.Structure):
        _fields_ = (("size", ctypes.c_uint32), ("class_and_instance", ctypes.c_char * 20), ("own", ctypes.c_void_p))

    setup = ctypes.WinDLL("setupapi")
    setup.SetupDiGetClassDevsW.restype = ctypes.c_ssize_t
    devices = ctypes.c_void_p(
        setup.SetupDiGetClassDevsW(uuid.UUID(_DISPLAY_CLASS).bytes_le, None, None, _DIGCF_PRESENT)
    )
    device = ctypes.byref(DeviceInfo(ctypes.sizeof(DeviceInfo)))

    def text(number: int) -> str:
        value = ctypes.create_unicode_buffer(2048)
        setup.SetupDiGetDeviceRegistryPropertyW(devices, device, number, None, value, ctypes.sizeof(value), None)
        return value.value

    adapters: list[tuple[str, str]] = []
    while setup.SetupDiEnumDeviceInfo(devices, len(adapters), device):
        adapters.append((text(_SPDRP_HARDWAREID), text(_SPDRP_DEVICEDESC)))
    setup.SetupDiDestroyDeviceInfoList(devices)
    return [name for hardware, name in adapters if _AMD in hardware.upper()]
