import errno

import pyseccomp
import pytest


def number(name):
    return pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)


@pytest.mark.parametrize("profile", ["default", "landlock"])
def test_privileged_and_unobservable_calls_fail(bench, profile):
    new_user, getxattrat = 0x10000000, 464
    calls = {
        f"{number('unshare')}, {new_user}": errno.EPERM,
        f"{number('clone')}, {new_user}, 0, 0, 0, 0": errno.EPERM,
        f"{number('ptrace')}, 0, 0, 0, 0": errno.EPERM,
        f"{number('keyctl')}, 999": errno.EPERM,
        f"{number('io_uring_setup')}, 0, 0": errno.ENOSYS,
        f"{number('openat2')}, 0, 0, 0, 0": errno.ENOSYS,
        f"{getxattrat}, 0, 0, 0, 0, 0, 0": errno.ENOSYS,
    }
    code = "".join(f"print syscall({call}) < 0 ? $! + 0 : 0, ' ';" for call in calls)
    assert list(map(int, bench.perl(code, profile=profile).output.split())) == list(calls.values())


@pytest.mark.parametrize("profile", ["default", "landlock"])
def test_a_program_has_no_privilege_and_only_its_own_descriptors(bench, profile):
    code = """open my $f, '<', '/proc/self/status';
    print grep /^(CapEff|CapPrm|NoNew|SigBlk)/, <$f>;
    close $f; print join ',', grep { -l "/proc/self/fd/$_" } 0..300"""
    nothing = "0" * 16
    assert bench.perl(code, profile=profile).output.decode().split() == [
        *("SigBlk:", nothing, "CapPrm:", nothing, "CapEff:", nothing),
        *("NoNewPrivs:", "1", "0,1,2,3,4"),
    ]
