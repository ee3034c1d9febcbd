"""Finds a server's rank processes, and holds one up."""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

EXIT_SECONDS = 30


def live_processes() -> dict[int, tuple[int, list[str]]]:
    """The parent and arguments of each process. One that has exited has no arguments."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int(
                (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()[1]
            )
            if arguments := (folder / "cmdline").read_text(errors="replace"):
                found[int(folder.name)] = (parent, arguments.split("\0"))
    return found


def wait_for_ranks(server, count: int) -> list[int]:
    """The process ids of the ranks that a server or node has started, in rank order."""

    def pids() -> list[int] | None:
        by_rank = {
            int(arguments[2]): pid
            for pid, (parent, arguments) in live_processes().items()
            if parent == server.process.pid and arguments[1] == "rank"
        }
        return [pid for _, pid in sorted(by_rank.items())] if len(by_rank) == count else None

    return server.wait_for(pids)


def wait_for_heartbeat(server, pid: int) -> None:
    """Until a rank has sent its first. The thread that sends them sleeps only after one."""

    def has_a_sleeper() -> bool:
        with suppress(OSError):
            tasks = Path(f"/proc/{pid}/task").iterdir()
            return any("nanosleep" in (task / "wchan").read_text() for task in tasks)
        return False

    server.wait_for(has_a_sleeper)


def assert_gone(pids: list[int]) -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    while left := live_processes().keys() & pids:
        assert time.monotonic() < deadline, f"processes {left} outlived the server"
        time.sleep(0.05)


@contextmanager
def main_thread_held(pid: int) -> Iterator[None]:
    """Stops one thread as a debugger would, until the process ends. The others run on."""
    ptrace_seize, ptrace_interrupt = 0x4206, 0x4207
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(ptrace_seize, pid, None, None) != 0:
        pytest.skip(f"ptrace is not permitted: {os.strerror(ctypes.get_errno())}")
    libc.ptrace(ptrace_interrupt, pid, None, None)
    os.waitpid(pid, 0)
    # A traced process's parent learns of its end only after the tracer has.
    reaper = threading.Thread(target=os.waitpid, args=(pid, 0), daemon=True)
    reaper.start()
    yield
    reaper.join(EXIT_SECONDS)
