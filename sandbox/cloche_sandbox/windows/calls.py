"""The functions of Windows that the backend calls. A failure raises OSError with the name."""

import ctypes
import functools
import sys
from typing import Any

# By library: each function's result, and then its arguments. "p" is a pointer or a handle, "u" has
# 32 bits, "z" is a size and "s" is a wide string. A result "b" is a BOOL, and "e" an error code.
PROTOTYPES = {
    "kernel32": {
        "CloseHandle": "b p",
        "CreateDirectoryW": "b sp",
        "CreateFileW": "p suupuup",
        "CreateIoCompletionPort": "p ppzu",
        "CreateJobObjectW": "p ps",
        "CreateProcessW": "b spppuupspp",
        "DeleteProcThreadAttributeList": "u p",
        "GetExitCodeProcess": "b pp",
        "GetQueuedCompletionStatus": "u ppppu",
        "InitializeProcThreadAttributeList": "b puup",
        "LocalFree": "z p",
        "QueryInformationJobObject": "b pupup",
        "SetInformationJobObject": "b pupu",
        "TerminateJobObject": "b pu",
        "UpdateProcThreadAttribute": "b puzpzpp",
        "WaitForSingleObject": "u pu",
    },
    "advapi32": {
        "ConvertSecurityDescriptorToStringSecurityDescriptorW": "b puupp",
        "ConvertSidToStringSidW": "b pp",
        "ConvertStringSecurityDescriptorToSecurityDescriptorW": "b supp",
        "ConvertStringSidToSidW": "b sp",
        "FreeSid": "z p",
        "GetSecurityInfo": "e puuppppp",
        "SetEntriesInAclW": "e uppp",
        "SetSecurityInfo": "e puupppp",
    },
    "userenv": {
        "CreateAppContainerProfile": "e ssspup",
        "DeleteAppContainerProfile": "e s",
    },
}
INVALID_HANDLE_VALUE = ctypes.c_void_p(-1).value

_TYPES = {"p": ctypes.c_void_p, "s": ctypes.c_wchar_p, "z": ctypes.c_size_t, "u": ctypes.c_uint32}


def call(name: str, *arguments: object) -> int:
    if sys.platform != "win32":
        raise OSError(f"{name} needs Windows")
    function, kind = _function(name)
    result: int = function(*arguments) or 0
    if kind == "e" and result:
        code = result
    elif kind in "bp" and result in (0, INVALID_HANDLE_VALUE):
        code = ctypes.get_last_error()
    else:
        return result
    code = ctypes.c_int32(code).value
    raise ctypes.WinError(code, f"{name}: {ctypes.FormatError(code)}")


@functools.cache
def _function(name: str) -> tuple[Any, str]:
    if sys.platform != "win32":
        raise OSError(f"{name} needs Windows")
    library = next(each for each, names in PROTOTYPES.items() if name in names)
    result, arguments = PROTOTYPES[library][name].split()
    function = getattr(ctypes.WinDLL(library, use_last_error=True), name, None)
    if function is None:
        raise OSError(f"this Windows has no {name}")
    function.argtypes = [_TYPES[letter] for letter in arguments]
    function.restype = _TYPES.get(result, ctypes.c_uint32)
    return function, result
