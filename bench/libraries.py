"""The libraries that are measured, and the settings with which each one starts a program.

An MPI library gets its fastest path for the mode, its ranks pinned to cores when there are enough,
and yielding when there are not. A tuned Open MPI also gets higher eager limits. spmd keeps its
defaults, but for shared memory, which is off in the mode `tcp`.
Other `OMPI_MCA_*`, `MPIR_CVAR_*` and `SPMD_*` variables pass through, to try more settings.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import install
from processes import ROOT, BenchError, Command, Word, run

Mode = Literal["processes", "threads", "tcp"]
MODES: tuple[Mode, ...] = ("processes", "threads", "tcp")
PEERS = ("ompi4", "ompi5", "mpich")
OURS = "spmd"

# As shipped, these are 4 KiB and 64 KiB including a header, so our cases of exactly those sizes
# would just miss Open MPI's fast path: a 4 KiB ping-pong in shared memory takes 6 times as long.
_EAGER_LIMITS = {"OMPI_MCA_btl_vader_eager_limit": "8192", "OMPI_MCA_btl_tcp_eager_limit": "131072"}


def cores() -> int:
    return len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Spmd:
    """A checkout, and its build of the `spmd` command."""

    name: str
    executable: Path
    checkout: Path = ROOT

    def scale_program(self) -> Path:
        return install.scale_program(self.checkout)

    def launch(self, mode: Mode, ranks: int, program: Sequence[Word]) -> Command:
        if mode == "threads":
            return Command(program, {"SPMD_SIZE": str(ranks)})
        env = {"SPMD_SHM": "off"} if mode == "tcp" else {}
        return Command([self.executable, "run", "-n", ranks, *program], env)


@dataclass
class Mpi:
    """An installed MPI library."""

    key: str
    mpicc: Path
    mpiexec: Path
    lib: Path | None
    # Whether Open MPI's eager limits are raised.
    tuned: bool = False
    name: str = field(init=False)
    _programs: dict[str, Path] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        version = re.search(r"\d+\.\d+[.\d]*", run(Command([self.mpiexec, "--version"])).output)
        family = "Open MPI" if self.is_open_mpi else "MPICH"
        self.name = (
            f"{family} {version[0] if version else self.key}{' tuned' if self.tuned else ''}"
        )

    @property
    def is_open_mpi(self) -> bool:
        return self.key != "mpich"

    def program(self, name: str) -> Path:
        """`bench/NAME.c`, compiled against this library."""
        if name not in self._programs:
            self._programs[name] = install.c_program(name, self.key, self.mpicc, self.lib)
        return self._programs[name]

    def launch(self, mode: Mode, ranks: int, program: Sequence[Word]) -> Command:
        """Starts the ranks on this machine. Outside the mode `tcp`, they use shared memory."""
        if self.is_open_mpi:
            return self.open_mpi(mode, ranks, "lo", program)
        # Over TCP, libfabric is several times faster than UCX on long messages.
        tcp = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
        env = {**tcp, "FI_TCP_IFACE": "lo"} if mode == "tcp" else {"UCX_TLS": "self,sm"}
        local = ["-launcher", "fork", "-hosts", "127.0.0.1"]
        return Command([self.mpiexec, *local, "-bind-to", "core", "-n", ranks, *program], env)

    def open_mpi(self, mode: Mode, ranks: int, interface: str, rest: Sequence[Word]) -> Command:
        crowded = ranks > cores()
        env = {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_pml": "ob1",
            # Version 5 renamed `vader` to `sm`, and still takes the old name.
            "OMPI_MCA_btl": "self,tcp" if mode == "tcp" else "self,vader",
            "OMPI_MCA_btl_tcp_if_include": interface,
            "OMPI_MCA_oob_tcp_if_include": interface,
            "OMPI_MCA_mpi_yield_when_idle": str(int(crowded)),
            **(_EAGER_LIMITS if self.tuned else {}),
        }
        binding = ["--bind-to", "none"] if crowded else ["--bind-to", "core:overload-allowed"]
        return Command([self.mpiexec, "--oversubscribe", *binding, "-n", ranks, *rest], env)


@dataclass(frozen=True, kw_only=True)
class OverMpi(Spmd):
    """spmd with an MPI library as its transport, started as that library's own programs are."""

    mpi: Mpi

    def launch(self, mode: Mode, ranks: int, program: Sequence[Word]) -> Command:
        command = self.mpi.launch(mode, ranks, program)
        return Command(command.words, {**command.env, "SPMD_MPI": "on"})


def ours() -> Spmd:
    return Spmd(OURS, install.cargo("spmd-cli", "bin", "spmd"))


def baseline(checkout: Path) -> Spmd:
    """Another checkout, in which nothing is built or changed."""
    executable = checkout / "target" / "release" / "spmd"
    if not executable.is_file():
        raise BenchError(
            f"{executable} is missing: run `cargo build --release -p spmd-cli` in that checkout"
        )
    return Spmd("baseline", executable, checkout)


def peer(key: str, environments: Path) -> Mpi:
    """One of `PEERS`, installed if need be. Those of conda-forge go in `environments`."""
    if key == "ompi4":
        install.debian("openmpi-bin", "libopenmpi-dev")
        tools = Path("/usr/bin")
        return Mpi(key, tools / "mpicc.openmpi", tools / "mpiexec.openmpi", None)
    folder, package = ("ompi5", "openmpi=5") if key == "ompi5" else ("mpich5", "mpich=5")
    prefix = environments / folder
    install.conda(prefix, package)
    return Mpi(key, prefix / "bin" / "mpicc", prefix / "bin" / "mpiexec", prefix / "lib")
