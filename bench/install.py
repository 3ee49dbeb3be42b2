"""Installs the MPI libraries and builds the programs, skipping what is already there."""

import functools
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from processes import ROOT, BenchError, Command, run, say

BUILD = ROOT / "target" / "bench"
_PATIENCE_SECONDS = 3600


def debian(*packages: str) -> None:
    """Makes sure of these Debian packages."""
    if not shutil.which("dpkg-query"):
        raise BenchError(f"this needs Debian's {', '.join(packages)}, and dpkg is not here")
    missing = [package for package in packages if not _has_package(package)]
    if not missing:
        return
    say(f"installing {', '.join(missing)}")
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    for action in (["update"], ["install", "-y", *missing]):
        # Not through `run`: sudo may need the terminal to ask for a password.
        if subprocess.run([*apt, *action], stdout=2, check=False).returncode != 0:
            raise BenchError(f"apt-get could not install {', '.join(missing)}")


def _has_package(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, check=False).stdout == b"installed"


def conda(prefix: Path, package: str) -> None:
    """Makes sure that `prefix` is an environment with this MPI package of conda-forge."""
    if (prefix / "bin" / "mpiexec").exists():
        return
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        raise BenchError(
            f"{package} comes from conda-forge: put micromamba, mamba or conda on the PATH,"
            " or leave this library out with --peer"
        )
    say(f"installing {package} in {prefix}")
    channel = ["--override-channels", "-c", "conda-forge"]
    run(Command([tool, "create", "-y", "-p", prefix, *channel, package]), _PATIENCE_SECONDS)


def cargo(package: str, kind: str, target: str, features: Sequence[str] = ()) -> Path:
    """Builds one bin, bench or example as a user would, and returns its executable."""
    build = ["cargo", "build", "--release", "-p", package, f"--{kind}", target]
    build += [f"--features={feature}" for feature in features]
    command = Command([*build, "--message-format=json-render-diagnostics"])
    for line in run(command, _PATIENCE_SECONDS, loud=True).output.splitlines():
        message = json.loads(line)
        if message.get("executable") and message["target"]["name"] == target:
            return Path(message["executable"])
    raise BenchError(f"this built no program:\n  {command}")


@functools.cache
def scale_program() -> Path:
    """The ranks of every benchmark but `spmd bench`."""
    return cargo("spmd-cli", "bench", "scale")


def c_program(name: str, library: str, mpicc: Path, lib: Path | None) -> Path:
    """Compiles `bench/NAME.c` against one MPI library, whose files are in `lib` if not standard."""
    if not shutil.which("cc"):
        debian("gcc", "libc6-dev")
    BUILD.mkdir(parents=True, exist_ok=True)
    program = BUILD / f"{name}-{library}"
    flags = ["-std=c11", "-O3", "-Wall", "-Wextra", *([f"-Wl,-rpath,{lib}"] if lib else [])]
    # conda-forge's wrappers would look for conda-forge's compiler.
    compiler = {"OMPI_CC": "cc", "MPICH_CC": "cc"}
    run(Command([mpicc, *flags, ROOT / "bench" / f"{name}.c", "-lm", "-o", program], compiler))
    return program
