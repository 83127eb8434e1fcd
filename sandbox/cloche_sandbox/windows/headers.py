"""Constants and structures of the Windows SDK, by the names that its headers give them."""

from ctypes import Structure, c_int32, c_int64, c_size_t, c_uint16, c_uint32, c_void_p, c_wchar_p

CREATE_NO_WINDOW = 0x08000000
CREATE_UNICODE_ENVIRONMENT = 0x400
DETACHED_PROCESS = 0x8
EXTENDED_STARTUPINFO_PRESENT = 0x80000
STARTF_USESTDHANDLES = 0x100
WAIT_OBJECT_0 = 0

PROC_THREAD_ATTRIBUTE_HANDLE_LIST = 0x20002
PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES = 0x20009
PROC_THREAD_ATTRIBUTE_JOB_LIST = 0x2000D
PROC_THREAD_ATTRIBUTE_CHILD_PROCESS_POLICY = 0x2000E
PROCESS_CREATION_CHILD_PROCESS_RESTRICTED = 1

JOB_OBJECT_LIMIT_ACTIVE_PROCESS = 0x8
JOB_OBJECT_LIMIT_JOB_MEMORY = 0x200
JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION = 0x400
JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT = 3
JOB_OBJECT_MSG_JOB_MEMORY_LIMIT = 10
JobObjectBasicAccountingInformation = 1
JobObjectBasicProcessIdList = 3
JobObjectAssociateCompletionPortInformation = 7
JobObjectExtendedLimitInformation = 9

DACL_SECURITY_INFORMATION = 4
FILE_FLAG_BACKUP_SEMANTICS = 0x02000000
FILE_FLAG_OPEN_REPARSE_POINT = 0x00200000
FILE_GENERIC_EXECUTE = 0x1200A0
FILE_GENERIC_READ = 0x120089
FILE_GENERIC_WRITE = 0x120116
FILE_READ_ATTRIBUTES = 0x80
FILE_SHARE_VALID_FLAGS = 7
DELETE = 0x10000
GRANT_ACCESS = 1
MAXIMUM_ALLOWED = 0x02000000
NO_INHERITANCE = 0
OPEN_EXISTING = 3
READ_CONTROL = 0x20000
REVOKE_ACCESS = 4
SDDL_REVISION_1 = 1
SE_FILE_OBJECT = 1
SE_GROUP_ENABLED = 4
SUB_CONTAINERS_AND_OBJECTS_INHERIT = 3
SYNCHRONIZE = 0x100000
TRUSTEE_IS_SID = 0
WRITE_DAC = 0x40000


def _fields(*groups: tuple[type, str]) -> list[tuple[str, type]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class STARTUPINFOW(Structure):
    _fields_ = _fields(
        (c_uint32, "cb"),
        (c_wchar_p, "lpReserved lpDesktop lpTitle"),
        (c_uint32, "dwX dwY dwXSize dwYSize dwXCountChars dwYCountChars dwFillAttribute dwFlags"),
        (c_uint16, "wShowWindow cbReserved2"),
        (c_void_p, "lpReserved2 hStdInput hStdOutput hStdError"),
    )


class STARTUPINFOEXW(Structure):
    _fields_ = _fields((STARTUPINFOW, "StartupInfo"), (c_void_p, "lpAttributeList"))


class PROCESS_INFORMATION(Structure):
    _fields_ = _fields((c_void_p, "hProcess hThread"), (c_uint32, "dwProcessId dwThreadId"))


class SID_AND_ATTRIBUTES(Structure):
    _fields_ = _fields((c_void_p, "Sid"), (c_uint32, "Attributes"))


class SECURITY_CAPABILITIES(Structure):
    _fields_ = _fields(
        (c_void_p, "AppContainerSid Capabilities"), (c_uint32, "CapabilityCount Reserved")
    )


class SECURITY_ATTRIBUTES(Structure):
    _fields_ = _fields(
        (c_uint32, "nLength"), (c_void_p, "lpSecurityDescriptor"), (c_int32, "bInheritHandle")
    )


class TRUSTEE_W(Structure):
    _fields_ = _fields(
        (c_void_p, "pMultipleTrustee"),
        (c_int32, "MultipleTrusteeOperation TrusteeForm TrusteeType"),
        (c_void_p, "ptstrName"),
    )


class EXPLICIT_ACCESS_W(Structure):
    _fields_ = _fields(
        (c_uint32, "grfAccessPermissions grfAccessMode grfInheritance"), (TRUSTEE_W, "Trustee")
    )


class JOBOBJECT_BASIC_LIMIT_INFORMATION(Structure):
    _fields_ = _fields(
        (c_int64, "PerProcessUserTimeLimit PerJobUserTimeLimit"),
        (c_uint32, "LimitFlags"),
        (c_size_t, "MinimumWorkingSetSize MaximumWorkingSetSize"),
        (c_uint32, "ActiveProcessLimit"),
        (c_size_t, "Affinity"),
        (c_uint32, "PriorityClass SchedulingClass"),
    )


class JOBOBJECT_EXTENDED_LIMIT_INFORMATION(Structure):
    _fields_ = _fields(
        (JOBOBJECT_BASIC_LIMIT_INFORMATION, "BasicLimitInformation"),
        (c_int64 * 6, "IoInfo"),
        (c_size_t, "ProcessMemoryLimit JobMemoryLimit PeakProcessMemoryUsed PeakJobMemoryUsed"),
    )


class JOBOBJECT_BASIC_ACCOUNTING_INFORMATION(Structure):
    _fields_ = _fields(
        (c_int64, "TotalUserTime TotalKernelTime"),
        (c_int64, "ThisPeriodTotalUserTime ThisPeriodTotalKernelTime"),
        (c_uint32, "TotalPageFaultCount TotalProcesses ActiveProcesses TotalTerminatedProcesses"),
    )


class JOBOBJECT_BASIC_PROCESS_ID_LIST(Structure):
    """The list goes on past the end of the structure."""

    _fields_ = _fields(
        (c_uint32, "NumberOfAssignedProcesses NumberOfProcessIdsInList"),
        (c_size_t * 1, "ProcessIdList"),
    )


class JOBOBJECT_ASSOCIATE_COMPLETION_PORT(Structure):
    _fields_ = _fields((c_void_p, "CompletionKey CompletionPort"))
