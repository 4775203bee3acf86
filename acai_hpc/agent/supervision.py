"""Running the command so that signals reach it, and its end reaches Slurm, as if unwrapped."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_STOPPING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_FORWARDED = _STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGURG, signal.SIGALRM}
WATCHED = _FORWARDED | {signal.SIGCHLD, signal.SIGCONT}

_LOCAL_KILL_WAIT_S = 10
_LONGEST_GRACE_S = 600  # Slurm's KillWait normally ends it first
_PR_SET_PDEATHSIG = 1


def told_to_stop() -> bool:
    return not _STOPPING.isdisjoint(signal.sigpending())


def supervise(
    command: list[str], environment: dict[str, str], local: bool, each_second: Callable[[], None]
) -> tuple[int, bool]:
    """Gives the return code, and whether we were told to stop. WATCHED must be blocked."""
    prctl = ctypes.CDLL(None).prctl

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    # A group of its own, or `scancel --full` would reach it both directly and through us.
    child = subprocess.Popen(command, env=environment, process_group=0, preexec_fn=prepare_child)
    stopped_at = continued_at = None
    while child.poll() is None:
        received = signal.sigtimedwait(WATCHED, 1)
        now = time.monotonic()
        number = received.si_signo if received else None
        if number == signal.SIGCONT or signal.SIGCONT in signal.sigpending():
            continued_at = now
        if number in _STOPPING:
            stopped_at = stopped_at or now
        if number is None:
            each_second()
        elif number == signal.SIGTERM and continued_at and now - continued_at < 2:
            pass  # Slurm ends a job with CONT and TERM to every process: the command has its own
        elif number in _STOPPING:
            _signal_group(child.pid, number)
        elif number in _FORWARDED:
            child.send_signal(number)
        if local and stopped_at and now - stopped_at > _LOCAL_KILL_WAIT_S:
            _signal_group(child.pid, signal.SIGKILL)
    stopped = bool(stopped_at) or told_to_stop()
    if stopped:
        _let_group_finish(child.pid, each_second, _LOCAL_KILL_WAIT_S if local else _LONGEST_GRACE_S)
    _signal_group(child.pid, signal.SIGKILL)  # as Slurm does, once a batch script has ended
    return child.returncode, stopped


def _let_group_finish(group: int, each_second: Callable[[], None], limit_s: float) -> None:
    """A shell dies of TERM at once, while the training under it is still saving its state."""
    deadline = time.monotonic() + limit_s
    while _signal_group(group, 0) and time.monotonic() < deadline:
        each_second()
        time.sleep(0.1)


def _signal_group(group: int, number: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        return True
    return False


def exit_like(returncode: int) -> NoReturn:
    """End as the command did. Exiting with 128+n would have sacct show 139:0 for 0:11."""
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
        os.kill(os.getpid(), -returncode)
    sys.exit(returncode)
