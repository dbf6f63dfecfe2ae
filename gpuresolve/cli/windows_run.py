"""`run` on Windows, which has no exec: the command is a child, and gpuresolve waits for it."""

import ctypes
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence

from gpuresolve.util.errors import BadInput


def run_child(arguments: Sequence[str], environ: Mapping[str, str]) -> int:
    # Windows would look beside gpuresolve's own Python first, and then on this process's PATH.
    program = shutil.which(arguments[0], path=environ.get("PATH"))
    if program is None:
        raise BadInput(f"cannot run {arguments[0]!r}: no such program")
    if program.lower().endswith((".bat", ".cmd")) and re.search(r'[\^&|<>%"\r\n]', "".join(arguments[1:])):
        raise BadInput(f'{program} is a batch file, so cmd would act on the ^ & | < > % or " in its arguments')
    # The console sends Ctrl-C to the child too, and the child decides whether to stop.
    signal.signal(signal.SIGINT, lambda *_: None)
    code = subprocess.call([program, *arguments[1:]], env=environ)
    # The code of a crash, such as 0xC0000005, passes through sys.exit only as a negative number.
    return ctypes.c_int32(code).value
