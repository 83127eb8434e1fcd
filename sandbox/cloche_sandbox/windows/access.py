"""AppContainers, and the entries in access control lists that let them reach a path."""

import contextlib
import ctypes
import hashlib
import os
import struct
from collections.abc import Iterator
from ctypes import byref, c_void_p

from cloche_sandbox.job import SandboxError
from cloche_sandbox.windows import headers as sdk
from cloche_sandbox.windows.calls import call

READ = sdk.FILE_GENERIC_READ | sdk.FILE_GENERIC_EXECUTE
WRITE = READ | sdk.FILE_GENERIC_WRITE | sdk.DELETE
_EXAMINE = sdk.FILE_READ_ATTRIBUTES | sdk.SYNCHRONIZE


def capability(name: str) -> str:
    """The SID of a named capability, as `DeriveCapabilitySidsFromName` makes it."""
    digest = hashlib.sha256(name.upper().encode("utf-16-le")).digest()
    return "-".join(map(str, ("S-1-15-3-1024", *struct.unpack("<8I", digest))))


# Every sandbox has it. It shows the attributes of the directories above a sandbox, for `realpath`.
EXAMINER = capability("clocheExamineAncestors")


def create_container(name: str) -> str:
    """Returns its SID."""
    sid, text = c_void_p(), c_void_p()
    call("CreateAppContainerProfile", name, name, "A sandbox of Cloche", None, 0, byref(sid))
    try:
        call("ConvertSidToStringSidW", sid, byref(text))
        return _take_string(text)
    finally:
        call("FreeSid", sid)


def delete_container(name: str) -> None:
    with contextlib.suppress(OSError):
        call("DeleteAppContainerProfile", name)


def parse_sid(text: str, cleanup: contextlib.ExitStack) -> c_void_p:
    sid = c_void_p()
    call("ConvertStringSidToSidW", text, byref(sid))
    cleanup.callback(call, "LocalFree", sid)
    return sid


def make_private_directory(path: str) -> None:
    """It is private from its first moment, and inherits nothing."""
    text = f"D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;SY)(A;;{_EXAMINE:#x};;;{EXAMINER})"
    descriptor = c_void_p()
    convert = "ConvertStringSecurityDescriptorToSecurityDescriptorW"
    call(convert, text, sdk.SDDL_REVISION_1, byref(descriptor), None)
    try:
        attributes = sdk.SECURITY_ATTRIBUTES(ctypes.sizeof(sdk.SECURITY_ATTRIBUTES), descriptor)
        call("CreateDirectoryW", path, byref(attributes))
    finally:
        call("LocalFree", descriptor)


def show_volume(root: str) -> None:
    """Lets sandboxes examine a volume's root. It lasts, since only an administrator can do it."""
    with _security(root, sdk.READ_CONTROL) as (_, descriptor, _):
        text = c_void_p()
        convert = "ConvertSecurityDescriptorToStringSecurityDescriptorW"
        what = sdk.DACL_SECURITY_INFORMATION
        call(convert, descriptor, sdk.SDDL_REVISION_1, what, byref(text), None)
        if EXAMINER in _take_string(text):
            return
    try:
        # Through a handle of this access, Windows does not walk the whole volume.
        _edit(root, sdk.MAXIMUM_ALLOWED, EXAMINER, _EXAMINE, sdk.GRANT_ACCESS, sdk.NO_INHERITANCE)
    except PermissionError:
        raise SandboxError(
            f"Sandboxes cannot read the attributes of {root}, which resolving a path needs."
            " Run `cloche doctor` once as an administrator, to allow that."
        ) from None


def grant(path: str, sid: str, rights: int) -> None:
    """On the path, and on all beneath it."""
    inherit = sdk.SUB_CONTAINERS_AND_OBJECTS_INHERIT
    _edit(path, sdk.READ_CONTROL | sdk.WRITE_DAC, sid, rights, sdk.GRANT_ACCESS, inherit)


def revoke(path: str, sid: str) -> None:
    _edit(path, sdk.READ_CONTROL | sdk.WRITE_DAC, sid, 0, sdk.REVOKE_ACCESS, sdk.NO_INHERITANCE)


def _edit(path: str, access: int, sid: str, rights: int, mode: int, inherit: int) -> None:
    if getattr(os.lstat(path), "st_reparse_tag", 0):
        raise SandboxError(f"{path} is a link or a junction. Name the place that it leads to.")
    with contextlib.ExitStack() as cleanup:
        handle, _, old = cleanup.enter_context(_security(path, access))
        if not old:
            # With no list, everyone has every right. A list of one entry would take that away.
            return
        trustee = sdk.TRUSTEE_W(TrusteeForm=sdk.TRUSTEE_IS_SID, ptstrName=parse_sid(sid, cleanup))
        entry, new = sdk.EXPLICIT_ACCESS_W(rights, mode, inherit, trustee), c_void_p()
        call("SetEntriesInAclW", 1, byref(entry), old, byref(new))
        cleanup.callback(call, "LocalFree", new)
        what = sdk.SE_FILE_OBJECT, sdk.DACL_SECURITY_INFORMATION
        call("SetSecurityInfo", handle, *what, None, None, new, None)


@contextlib.contextmanager
def _security(path: str, access: int) -> Iterator[tuple[int, c_void_p, c_void_p]]:
    """Yields a handle, the security descriptor, and the list within it."""
    flags = sdk.FILE_FLAG_BACKUP_SEMANTICS | sdk.FILE_FLAG_OPEN_REPARSE_POINT
    share = sdk.FILE_SHARE_VALID_FLAGS
    handle = call("CreateFileW", path, access, share, None, sdk.OPEN_EXISTING, flags, None)
    descriptor, entries = c_void_p(), c_void_p()
    try:
        what = sdk.SE_FILE_OBJECT, sdk.DACL_SECURITY_INFORMATION
        call("GetSecurityInfo", handle, *what, None, None, byref(entries), None, byref(descriptor))
        yield handle, descriptor, entries
    finally:
        call("LocalFree", descriptor)
        call("CloseHandle", handle)


def _take_string(pointer: c_void_p) -> str:
    text = ctypes.wstring_at(pointer)
    call("LocalFree", pointer)
    return text
