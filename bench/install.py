"""Installs the MPI libraries and builds the programs, skipping what is already there."""

import functools
import json
import os
import shutil
import subprocess
import tomllib
from collections.abc import Sequence
from pathlib import Path

from processes import ROOT, BenchError, Command, Word, run, say

BUILD = ROOT / "target" / "bench"
_PATIENCE_SECONDS = 3600
_BASELINE_MANIFEST = """\
[workspace]

[package]
name = "baseline-scale"
edition = "2024"

[[bin]]
name = "baseline-scale"
path = {main}

[features]
default = {lacks}
no-arrays = []

[dependencies]
spmd = {{ path = {spmd}, features = {features} }}
bytemuck = "1"
fastrand = "2"
getrandom = "0.4"
half = {{ version = "2", features = ["bytemuck"] }}
libc = "0.2"
tempfile = "3"
"""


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
    options = [f"--features={feature}" for feature in features]
    return _build(target, ["-p", package, f"--{kind}", target, *options])


def _build(target: str, options: Sequence[Word]) -> Path:
    command = Command(
        ["cargo", "build", "--release", *options, "--message-format=json-render-diagnostics"]
    )
    for line in run(command, _PATIENCE_SECONDS, loud=True).output.splitlines():
        message = json.loads(line)
        if message.get("executable") and message["target"]["name"] == target:
            return Path(message["executable"])
    raise BenchError(f"this built no program:\n  {command}")


@functools.cache
def scale_program(checkout: Path = ROOT) -> Path:
    """The ranks of every benchmark but `spmd bench`: our source, with that checkout's `spmd`."""
    if checkout == ROOT:
        return cargo("spmd-cli", "bench", "scale")
    offered = tomllib.loads((checkout / "spmd" / "Cargo.toml").read_text("utf-8"))["features"]
    features = [feature for feature in ("array", "half", "serde") if feature in offered]
    project = BUILD / "baseline"
    project.mkdir(parents=True, exist_ok=True)
    manifest = _BASELINE_MANIFEST.format(
        main=_toml(str(ROOT / "spmd-cli" / "benches" / "scale" / "main.rs")),
        spmd=_toml(str(checkout / "spmd")),
        features=_toml(features),
        lacks=_toml([] if "array" in offered else ["no-arrays"]),
    )
    (project / "Cargo.toml").write_text(manifest, "utf-8")
    shutil.copyfile(checkout / "Cargo.lock", project / "Cargo.lock")
    return _build("baseline-scale", ["--manifest-path", project / "Cargo.toml"])


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def c_library(name: str) -> Path:
    """Compiles `bench/NAME.c` as a shared library."""
    library = _c_output(f"{name}.so")
    flags = ["-std=c11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC"]
    run(Command(["cc", *flags, ROOT / "bench" / f"{name}.c", "-o", library]))
    return library


def _c_output(name: str) -> Path:
    """Where the C compiler, which this installs if need be, is to write that file."""
    if not shutil.which("cc"):
        debian("gcc", "libc6-dev")
    BUILD.mkdir(parents=True, exist_ok=True)
    return BUILD / name


def c_program(name: str, library: str, mpicc: Path, lib: Path | None) -> Path:
    """Compiles `bench/NAME.c` against one MPI library, whose files are in `lib` if not standard."""
    program = _c_output(f"{name}-{library}")
    flags = ["-std=c11", "-O3", "-Wall", "-Wextra", *([f"-Wl,-rpath,{lib}"] if lib else [])]
    # conda-forge's wrappers would look for conda-forge's compiler.
    compiler = {"OMPI_CC": "cc", "MPICH_CC": "cc"}
    run(Command([mpicc, *flags, ROOT / "bench" / f"{name}.c", "-lm", "-o", program], compiler))
    return program
