"""Execute a command under MemoryDenyWriteExecute= and SystemCallFilter=, as systemd applies them.

Usage: sandbox.py kernel|seccomp SYSCALL,... COMMAND...

`kernel` uses PR_SET_MDWE where it exists (Linux 6.3), like systemd 254 and later. `seccomp` uses
the filter of earlier versions.
"""

import ctypes
import errno
import mmap
import os
import sys

PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1
SCMP_ACT_ALLOW, SCMP_ACT_EPERM = 0x7FFF0000, 0x00050000 | errno.EPERM
SCMP_CMP_MASKED_EQ = 7
SHM_EXEC = 0o100000

libseccomp = ctypes.CDLL("libseccomp.so.2")
libseccomp.seccomp_init.restype = ctypes.c_void_p


class ArgumentComparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def load_filter(default_action, rule_action, rules):
    """`rules` maps a system call to the bits that must be set in its third argument, or to 0."""
    context = ctypes.c_void_p(libseccomp.seccomp_init(default_action))
    for name, mask in rules.items():
        number = libseccomp.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:  # negative if this architecture lacks the call
            comparison = ctypes.byref(ArgumentComparison(2, SCMP_CMP_MASKED_EQ, mask, mask))
            arguments = (context, rule_action, number, int(mask != 0), comparison)
            assert libseccomp.seccomp_rule_add_array(*arguments) == 0, name
    assert libseccomp.seccomp_load(context) == 0


def deny_write_execute(mechanism):
    arguments = map(ctypes.c_ulong, (PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0))
    if mechanism == "kernel" and ctypes.CDLL(None).prctl(PR_SET_MDWE, *arguments) == 0:
        return
    rules = {
        "mmap": mmap.PROT_WRITE | mmap.PROT_EXEC,
        "mprotect": mmap.PROT_EXEC,
        "pkey_mprotect": mmap.PROT_EXEC,
        "shmat": SHM_EXEC,
    }
    load_filter(SCMP_ACT_ALLOW, SCMP_ACT_EPERM, rules)


if __name__ == "__main__":
    _, mechanism, allowed_calls, *command = sys.argv
    deny_write_execute(mechanism)
    load_filter(SCMP_ACT_EPERM, SCMP_ACT_ALLOW, dict.fromkeys(allowed_calls.split(","), 0))
    os.execv(command[0], command)
