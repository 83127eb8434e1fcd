"""A program that is born inside its AppContainer and its Job object."""

import contextlib
import ctypes
import os
import struct
import sys
import time
from ctypes import addressof, byref, c_size_t, c_uint32, c_void_p, sizeof
from typing import Any

from cloche_sandbox.copied.supervisor import Streams
from cloche_sandbox.job import Limit
from cloche_sandbox.limits import Limits
from cloche_sandbox.profile import Profile
from cloche_sandbox.windows import headers as sdk
from cloche_sandbox.windows.access import parse_sid
from cloche_sandbox.windows.calls import INVALID_HANDLE_VALUE, call
from cloche_sandbox.windows.plan import ContainerPlan

# These are the C runtime's flags for an inherited descriptor: open, and a pipe or a device.
_FILE, _PIPE, _DEVICE = 0x01, 0x09, 0x41
_KILLED = 128 + 9
_TICKS_PER_S = 10_000_000
_END_ROUNDS = 500
_MESSAGES_PER_LOOK = 10_000
_LIMITS = {
    sdk.JOB_OBJECT_MSG_JOB_MEMORY_LIMIT: Limit.MEMORY,
    sdk.JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT: Limit.PROCESSES,
}


class JobTree:
    """Only this process holds the job, so the tree dies when this process does."""

    greeting = b""

    def __init__(
        self, profile: Profile, plan: ContainerPlan, sids: list[str], streams: Streams
    ) -> None:
        """`sids` are the AppContainer's, and then those of its capabilities."""
        with contextlib.ExitStack() as handles:
            self._job = call("CreateJobObjectW", None, None)
            handles.callback(call, "CloseHandle", self._job)
            self._port = call("CreateIoCompletionPort", INVALID_HANDLE_VALUE, None, 0, 1)
            handles.callback(call, "CloseHandle", self._port)
            port = sdk.JOBOBJECT_ASSOCIATE_COMPLETION_PORT(None, self._port)
            self._set(sdk.JobObjectAssociateCompletionPortInformation, port)
            self._set(sdk.JobObjectExtendedLimitInformation, _job_limits(profile.limits))
            self._process = _spawn(profile, plan, sids, streams, self._job)
            handles.callback(call, "CloseHandle", self._process)
            self._handles = handles.pop_all()
        # This leaves room for processes that have ended, and are not yet off the list.
        self._most_pids = profile.limits.processes + 1024

    def wait(self, timeout_s: float) -> int | None:
        if call("WaitForSingleObject", self._process, int(timeout_s * 1000)) != sdk.WAIT_OBJECT_0:
            return None
        code = c_uint32()
        call("GetExitCodeProcess", self._process, byref(code))
        # A crash gives a status such as 0xC0000005, and a result holds a signed number.
        return ctypes.c_int32(code.value).value

    def pids(self) -> list[int]:
        kind = sdk.JOBOBJECT_BASIC_PROCESS_ID_LIST
        buffer = ctypes.create_string_buffer(sizeof(kind) + self._most_pids * sizeof(c_size_t))
        head = kind.from_buffer(self._query(sdk.JobObjectBasicProcessIdList, buffer))
        pids = c_size_t * head.NumberOfProcessIdsInList
        return list(pids.from_buffer(buffer, kind.ProcessIdList.offset))

    def limit_hit(self) -> Limit | None:
        message, key, detail = c_uint32(), c_size_t(), c_void_p()
        received = byref(message), byref(key), byref(detail)
        for _ in range(_MESSAGES_PER_LOOK):
            if not call("GetQueuedCompletionStatus", self._port, *received, 0):
                break
            if message.value in _LIMITS:
                return _LIMITS[message.value]
        return None

    def usage(self) -> tuple[float, int]:
        account = sdk.JOBOBJECT_BASIC_ACCOUNTING_INFORMATION()
        limits = sdk.JOBOBJECT_EXTENDED_LIMIT_INFORMATION()
        self._query(sdk.JobObjectBasicAccountingInformation, account)
        self._query(sdk.JobObjectExtendedLimitInformation, limits)
        ticks = account.TotalUserTime + account.TotalKernelTime
        return ticks / _TICKS_PER_S, limits.PeakJobMemoryUsed

    def end(self) -> int:
        with self._handles:
            code = self.wait(0)
            call("TerminateJobObject", self._job, _KILLED)
            # Files cannot be removed until the processes that hold them have gone.
            for _ in range(_END_ROUNDS):
                if not self.pids():
                    break
                time.sleep(0.01)
        return _KILLED if code is None else code

    def _set(self, kind: int, value: ctypes.Structure) -> None:
        call("SetInformationJobObject", self._job, kind, byref(value), sizeof(value))

    def _query(self, kind: int, value: Any) -> Any:
        call("QueryInformationJobObject", self._job, kind, byref(value), sizeof(value), None)
        return value


def _job_limits(limits: Limits) -> sdk.JOBOBJECT_EXTENDED_LIMIT_INFORMATION:
    flags = sdk.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | sdk.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
    flags |= sdk.JOB_OBJECT_LIMIT_JOB_MEMORY | sdk.JOB_OBJECT_LIMIT_ACTIVE_PROCESS
    basic = sdk.JOBOBJECT_BASIC_LIMIT_INFORMATION(
        LimitFlags=flags, ActiveProcessLimit=limits.processes
    )
    return sdk.JOBOBJECT_EXTENDED_LIMIT_INFORMATION(basic, JobMemoryLimit=limits.memory_bytes)


def confinement(profile: Profile, sids: list[str], cleanup: contextlib.ExitStack) -> dict[int, Any]:
    """The attributes that make a new process an AppContainer's."""
    container, *others = (parse_sid(sid, cleanup) for sid in sids)
    enabled = (sdk.SID_AND_ATTRIBUTES(sid, sdk.SE_GROUP_ENABLED) for sid in others)
    capabilities = (sdk.SID_AND_ATTRIBUTES * len(others))(*enabled)
    # The structure holds only its address, so the stack keeps it alive.
    cleanup.callback(len, capabilities)
    security = sdk.SECURITY_CAPABILITIES(container, addressof(capabilities), len(others))
    attributes: dict[int, Any] = {sdk.PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES: security}
    if not profile.child_processes:
        policy = c_uint32(sdk.PROCESS_CREATION_CHILD_PROCESS_RESTRICTED)
        attributes[sdk.PROC_THREAD_ATTRIBUTE_CHILD_PROCESS_POLICY] = policy
    return attributes


def _spawn(
    profile: Profile, plan: ContainerPlan, sids: list[str], streams: Streams, job: int
) -> int:
    with contextlib.ExitStack() as cleanup:
        nothing = os.open(os.devnull, os.O_RDONLY)
        cleanup.callback(os.close, nothing)
        given = (nothing, streams.output, streams.output, streams.report, streams.message)
        handles = [_inheritable(descriptor, cleanup) for descriptor in given]
        attributes = confinement(profile, sids, cleanup) | {
            sdk.PROC_THREAD_ATTRIBUTE_HANDLE_LIST: (c_void_p * len(handles))(*handles),
            # At creation, so that there is no moment at which it could outlive us.
            sdk.PROC_THREAD_ATTRIBUTE_JOB_LIST: c_void_p(job),
        }
        # The C runtime numbers its descriptors from this table: a count, flags, and handles.
        kinds = bytes((_DEVICE, _PIPE, _PIPE, _PIPE, _FILE))
        packed = struct.pack("I", len(handles)) + kinds + struct.pack("5P", *handles)
        table = ctypes.create_string_buffer(packed, len(packed))
        startup = sdk.STARTUPINFOW(
            cb=sizeof(sdk.STARTUPINFOEXW),
            dwFlags=sdk.STARTF_USESTDHANDLES,
            cbReserved2=len(packed),
            lpReserved2=addressof(table),
            hStdInput=handles[0],
            hStdOutput=handles[1],
            hStdError=handles[2],
        )
        extended = sdk.STARTUPINFOEXW(startup, _attribute_list(attributes, cleanup))
        # A console is a child process too.
        flags = sdk.CREATE_NO_WINDOW if profile.child_processes else sdk.DETACHED_PROCESS
        flags |= sdk.EXTENDED_STARTUPINFO_PRESENT | sdk.CREATE_UNICODE_ENVIRONMENT
        command = ctypes.create_unicode_buffer(plan.command_line)
        env = ctypes.create_unicode_buffer(plan.environment_block())
        made = sdk.PROCESS_INFORMATION()
        start = plan.program, command, None, None, True, flags, env, plan.directory
        call("CreateProcessW", *start, byref(extended), byref(made))
        call("CloseHandle", made.hThread)
        return int(made.hProcess)


def _inheritable(descriptor: int, cleanup: contextlib.ExitStack) -> int:
    """A handle of its own, since a list of handles may not repeat one."""
    if sys.platform != "win32":
        raise OSError("Handles need Windows")
    import msvcrt

    copy = os.dup(descriptor)
    cleanup.callback(os.close, copy)
    os.set_inheritable(copy, True)
    return msvcrt.get_osfhandle(copy)


def _attribute_list(attributes: dict[int, Any], cleanup: contextlib.ExitStack) -> int:
    size = c_size_t()
    # This call fails by design, and gives the size.
    with contextlib.suppress(OSError):
        call("InitializeProcThreadAttributeList", None, len(attributes), 0, byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    call("InitializeProcThreadAttributeList", buffer, len(attributes), 0, byref(size))
    cleanup.callback(call, "DeleteProcThreadAttributeList", buffer)
    for name, value in attributes.items():
        call("UpdateProcThreadAttribute", buffer, 0, name, byref(value), sizeof(value), None, None)
    return addressof(buffer)
