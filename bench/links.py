"""Long collectives between hosts whose links, and not whose processors, are the limit."""

import secrets
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import c_arguments, rotated, run_cases
from hosts import BYTES_PER_SECOND, INTERFACE, Host, gigabit_hosts
from libraries import OURS, Mpi
from processes import ROOT, Command, Word, run, say
from tables import Table, figure

HOSTS = 4
_BYTES = 64 << 20
# What the busiest link must carry in one direction, whatever the algorithm.
LEAST_BYTES = {"all-reduce/64MiB": 2 * _BYTES * (HOSTS - 1) / HOSTS, "broadcast/64MiB": _BYTES}

# Open MPI's defaults suit faster links. These are its own algorithms for slow ones.
_RING_AND_PIPELINE = {
    "OMPI_MCA_coll": "^han",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_allreduce_algorithm": "ring",
    "OMPI_MCA_coll_tuned_bcast_algorithm": "pipeline",
    "OMPI_MCA_coll_tuned_bcast_algorithm_segmentsize": "32768",
}


def table(program: Path, open_mpis: Sequence[Mpi], rounds: int) -> Table:
    seconds: dict[str, list[dict[str, float]]] = {}
    with gigabit_hosts(HOSTS) as hosts:
        entrants = {OURS: _ours(program, hosts)}
        for mpi in open_mpis:
            entrants[mpi.name] = [_open_mpi(mpi, hosts, {})]
            entrants[f"{mpi.name}, ring and pipeline"] = [_open_mpi(mpi, hosts, _RING_AND_PIPELINE)]
        for number in range(rounds):
            for name in rotated(list(entrants), number):
                say(f"  round {number + 1} of {rounds}: {name}")
                seconds.setdefault(name, []).append(_together(entrants[name]))

    rows = []
    for name, results in seconds.items():
        row = [name]
        for case, least_bytes in LEAST_BYTES.items():
            median = statistics.median(result[case] for result in results)
            row += [figure(median * 1e3), f"{least_bytes / BYTES_PER_SECOND / median:.0%}"]
        rows.append(row)
    header = [
        "Library",
        *(cell for case in LEAST_BYTES for cell in (f"{case}, ms", "Of the limit")),
    ]
    note = (
        f"A link carries {BYTES_PER_SECOND / 1e6:.1f} MB/s of a TCP stream. A broadcast must put"
        " the buffer through one link, and an all-reduce 1.5 times the buffer."
    )
    return Table(f"{HOSTS} hosts on links of 1 Gbit/s", header, rows, note)


def _together(commands: Sequence[Command]) -> dict[str, float]:
    """Runs the commands of one world, the first of which reports."""
    with ThreadPoolExecutor(len(commands)) as pool:
        others = [pool.submit(run, command) for command in commands[1:]]
        _, batches = run_cases(commands[0], HOSTS)
        for other in others:
            other.result()
    return {case: statistics.median(b.seconds for b in some) for case, some in batches.items()}


def _ours(program: Path, hosts: Sequence[Host]) -> list[Command]:
    world = {
        "SPMD_SIZE": str(len(hosts)),
        # The namespaces are new, so every port is free.
        "SPMD_ADDR": f"{hosts[0].address}:7000",
        "SPMD_SECRET": secrets.token_hex(),
        "SPMD_SHM": "off",
        "SPMD_TIMEOUT": "30s",
    }
    return [
        Command([*host.enter, program, "links"], {**world, "SPMD_RANK": str(rank)})
        for rank, host in enumerate(hosts)
    ]


def _open_mpi(mpi: Mpi, hosts: Sequence[Host], settings: dict[str, str]) -> Command:
    agent = str(ROOT / "bench" / "on-host")
    rest: list[Word] = ["--host", ",".join(host.address for host in hosts), mpi.program("cases")]
    rest += c_arguments(dict.fromkeys(LEAST_BYTES, 1))
    command = mpi.open_mpi("tcp", len(hosts), INTERFACE, rest)
    launch = {
        "BENCH_NAMESPACES": hosts[0].namespace.rpartition("-")[0],
        "OMPI_MCA_plm_rsh_agent": agent,
        "PRTE_MCA_plm_ssh_agent": agent,
    }
    return Command([*hosts[0].enter, *command.words], {**command.env, **launch, **settings})
