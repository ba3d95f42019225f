"""Runs a command in a network namespace of its own, where that is permitted.

mpirun and torchrun listen on every interface, and cannot be told not to.
"""

import contextlib
import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS = 0x8914
UP = 0x1

with contextlib.suppress(PermissionError):
    os.unshare(os.CLONE_NEWNET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", UP))
os.execvp(sys.argv[1], sys.argv[1:])
