"""Long collectives between hosts whose links, and not whose processors, are the limit."""

import secrets
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compare import arguments, rotated, run_cases
from hosts import BYTES_PER_SECOND, INTERFACE, Host, gigabit_hosts
from libraries import OURS, Mpi
from processes import ROOT, Command, Word, run, say
from tables import Table, figure

MIB = 1 << 20
# A case makes a check, a batch to warm up, five timed batches and another check.
_OPERATIONS = 8

# Open MPI's defaults suit faster links. These are its own algorithms for slow ones.
_RING_AND_PIPELINE = {
    "OMPI_MCA_coll": "^han",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_allreduce_algorithm": "ring",
    "OMPI_MCA_coll_tuned_bcast_algorithm": "pipeline",
    "OMPI_MCA_coll_tuned_bcast_algorithm_segmentsize": "32768",
}


@dataclass(frozen=True)
class Cluster:
    """Starts worlds on hosts, with one operation in each batch of each case."""

    # The host of each rank.
    places: Sequence[Host]

    def ours(self, program: Path, cases: Sequence[str]) -> list[Command]:
        return self.ranks([program, "programs", *arguments(dict.fromkeys(cases, 1))])

    def ranks(self, words: Sequence[Word]) -> list[Command]:
        """The command of each rank of one of our programs."""
        world = {
            "SPMD_SIZE": str(len(self.places)),
            # The namespaces are new, so every port is free.
            "SPMD_ADDR": f"{self.places[0].address}:7000",
            "SPMD_SECRET": secrets.token_hex(),
            "SPMD_TIMEOUT": "30s",
            # MPI does not encrypt.
            "SPMD_TLS": "off",
        }
        return [
            Command([*host.enter, *words], {**world, "SPMD_RANK": str(rank)})
            for rank, host in enumerate(self.places)
        ]

    def open_mpi(
        self, mpi: Mpi, program: str, cases: Sequence[str], settings: dict[str, str]
    ) -> list[Command]:
        agent, first = str(ROOT / "bench" / "on-host"), self.places[0]
        slots = [f"{host.address}:{self.places.count(host)}" for host in dict.fromkeys(self.places)]
        rest: list[Word] = ["--host", ",".join(slots), mpi.program(program)]
        rest += arguments(dict.fromkeys(cases, 1))
        command = mpi.open_mpi("tcp", len(self.places), INTERFACE, rest)
        launch = {
            "BENCH_NAMESPACES": first.namespace.rpartition("-")[0],
            "OMPI_MCA_btl": "self,vader,tcp",
            "OMPI_MCA_plm_rsh_agent": agent,
            "PRTE_MCA_plm_ssh_agent": agent,
        }
        return [Command([*first.enter, *command.words], {**command.env, **launch, **settings})]

    def seconds(self, commands: Sequence[Command]) -> dict[str, float]:
        """Runs the commands of one world, the first of which reports."""
        with ThreadPoolExecutor(len(commands)) as pool:
            others = [pool.submit(run, command) for command in commands[1:]]
            _, batches = run_cases(commands[0], len(self.places))
            for other in others:
                other.result()
        return {case: statistics.median(b.seconds for b in some) for case, some in batches.items()}

    def medians(
        self, entrants: dict[str, list[Command]], rounds: int
    ) -> dict[str, dict[str, float]]:
        """The seconds of each case, by entrant."""
        results: dict[str, list[dict[str, float]]] = {name: [] for name in entrants}
        for number in range(rounds):
            for name in rotated(list(entrants), number):
                say(f"  round {number + 1} of {rounds}: {name}")
                results[name].append(self.seconds(entrants[name]))
        return {
            name: {case: statistics.median(each[case] for each in some) for case in some[0]}
            for name, some in results.items()
        }


def speed(program: Path, open_mpis: Sequence[Mpi], rounds: int, count: int, each: int) -> Table:
    """On `count` hosts of `each` ranks."""
    # What the busiest link must carry in one direction, in buffers, whatever the algorithm.
    least = {"all-reduce/64MiB": 2 * (count - 1) / count, "broadcast/64MiB": 1.0}
    with gigabit_hosts(count) as hosts:
        cluster, cases = Cluster([host for host in hosts for _ in range(each)]), list(least)
        entrants = {OURS: cluster.ours(program, cases)}
        for mpi in open_mpis:
            entrants[mpi.name] = cluster.open_mpi(mpi, "cases", cases, {})
            tuned = cluster.open_mpi(mpi, "cases", cases, _RING_AND_PIPELINE)
            entrants[f"{mpi.name}, ring and pipeline"] = tuned
        medians = cluster.medians(entrants, rounds)

    rows = []
    for name, seconds in medians.items():
        rows.append([name])
        for case, buffers in least.items():
            limit = buffers * 64 * MIB / BYTES_PER_SECOND
            rows[-1] += [figure(seconds[case] * 1e3), f"{limit / seconds[case]:.0%}"]
    header = ["Library", *(cell for case in least for cell in (f"{case}, ms", "Of the limit"))]
    note = (
        f"A link carries {BYTES_PER_SECOND / 1e6:.1f} MB/s of a TCP stream. A broadcast must put"
        f" the buffer through one link, and an all-reduce {least[cases[0]]:g} times the buffer."
    )
    title = f"{count} hosts of {each} rank{'s' * (each > 1)} on links of 1 Gbit/s"
    return Table(title, header, rows, note)


def hiding(program: Path, open_mpis: Sequence[Mpi], rounds: int) -> Table:
    with gigabit_hosts(4) as hosts:
        cluster = Cluster(hosts)
        entrants = {OURS: cluster.ours(program, ["hiding"])}
        entrants |= {
            mpi.name: cluster.open_mpi(mpi, "programs", ["hiding"], {}) for mpi in open_mpis
        }
        medians = cluster.medians(entrants, rounds)
    rows = [[name, f"{1 - exposed['hiding']:.1%}"] for name, exposed in medians.items()]
    title = "An all-reduce of 16 MiB on 4 hosts, started before a pause of the same length"
    return Table(title, ["Library", "Hidden"], rows)


def traffic(program: Path) -> Table:
    cases, rows = ["all-reduce/32MiB", "broadcast/32MiB"], []
    with gigabit_hosts(2) as hosts:
        blocks = [host for host in hosts for _ in range(4)]
        for layout, places in (("In blocks", blocks), ("Alternating", hosts * 4)):
            cluster, sent = Cluster(places), []
            for case in cases:
                before = sum(host.received_bytes() for host in hosts)
                cluster.seconds(cluster.ours(program, [case]))
                sent.append(sum(host.received_bytes() for host in hosts) - before)
            rows.append([layout, *(figure(it / _OPERATIONS / MIB) for it in (*sent, sum(sent)))])
    note = "The least possible is 64 and 32 MiB. The counts include the headers of TCP and IP."
    return Table("MiB between 2 hosts of 4 ranks", ["Ranks", *cases, "Both"], rows, note)
