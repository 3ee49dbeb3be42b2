"""Runs other programs, with a time limit and without leaving any behind."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Timer

ROOT = Path(__file__).resolve().parent.parent

Word = str | int | Path


class BenchError(Exception):
    """A failure whose text is all that the user needs."""


@dataclass(frozen=True)
class Command:
    """A command line, and what it adds to the environment."""

    words: Sequence[Word]
    env: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.env.items()]
        return " ".join([*settings, shlex.join(map(str, self.words))])


@dataclass(frozen=True)
class Outcome:
    """The standard output of a command that succeeded, and its time from start to exit."""

    output: str
    seconds: float


def say(text: str) -> None:
    """Reports progress, which stays out of the results on standard output."""
    print(text, file=sys.stderr, flush=True)


def run(command: Command, limit_seconds: float = 300, loud: bool = False) -> Outcome:
    """Runs `command` to its end. Its standard error shows if it is `loud`, or if it fails."""
    # These would make each of our programs one rank of somebody else's world.
    inherited = {k: v for k, v in os.environ.items() if k not in ("SPMD_RANK", "SPMD_ADDR")}
    # Files rather than pipes, so that this process never wakes to take a core from the ranks.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        start = time.perf_counter()
        try:
            child = subprocess.Popen(
                [str(word) for word in command.words],
                cwd=ROOT,
                env={**inherited, **command.env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=None if loud else errors,
                process_group=0,
            )
        except OSError as error:
            raise BenchError(f"cannot run {command.words[0]}: {error.strerror}") from error
        # A wait with a timeout polls, which would blur the time of a short command.
        watchdog = Timer(limit_seconds, _end, [child])
        watchdog.start()
        try:
            status = child.wait()
            seconds = time.perf_counter() - start
        finally:
            watchdog.cancel()
            if child.poll() is None:
                _end(child)
        output.seek(0)
        errors.seek(0)
        if status != 0 or seconds >= limit_seconds:
            how = "took too long" if seconds >= limit_seconds else f"ended with status {status}"
            raise BenchError(f"this {how}:\n  {command}\n{errors.read()[-4000:]}".rstrip())
        return Outcome(output.read(), seconds)


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Gives a launcher the time to end its ranks, which may be in process groups of their own."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
        try:
            child.wait(5)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
