"""Running the command so that signals reach it, and its end reaches Slurm, as if unwrapped."""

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
# Ends the command's processes if the agent is killed, which closes this shell's input.
_GUARD = 'trap "" TERM INT HUP QUIT; read -r _ || kill -KILL -- "-$0"'


def told_to_stop() -> bool:
    return not _STOPPING.isdisjoint(signal.sigpending())


def supervise(
    command: list[str], environment: dict[str, str], local: bool, each_second: Callable[[], None]
) -> tuple[int, bool]:
    """Gives the return code, and whether we were told to stop. WATCHED must be blocked."""
    child = subprocess.Popen(
        command,
        env=environment,
        process_group=0,  # or `scancel --full` would reach it both directly and through us
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []),
    )
    guard_command = ["/bin/bash", "-c", _GUARD, str(child.pid)]
    with subprocess.Popen(guard_command, env={}, stdin=subprocess.PIPE, process_group=0) as guard:
        stopped = _attend(child, local, each_second)
        if stopped:
            grace_s = _LOCAL_KILL_WAIT_S if local else _LONGEST_GRACE_S
            _let_group_finish(child.pid, each_second, grace_s)
        _signal_group(child.pid, signal.SIGKILL)  # as Slurm does, once a batch script has ended
        guard.kill()
    return child.returncode, stopped


def _attend(child: subprocess.Popen[bytes], local: bool, each_second: Callable[[], None]) -> bool:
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
    return bool(stopped_at) or told_to_stop()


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
