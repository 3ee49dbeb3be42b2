"""What TLS costs: in time on loopback, in the use of a slow link, and in memory."""

import json
from pathlib import Path
from statistics import mean

import install
from compare import rotated, run_cases
from hosts import BYTES_PER_SECOND, gigabit_hosts
from libraries import OURS, Spmd
from links import MIB, Cluster
from placement import Batch, like_with_like
from processes import Command, Word, run
from tables import Table, figure

_SWITCH = ("off", "on")
_SHORT, _LONG = "ping-pong/8B", "ping-pong/16MiB"
# The difference between two sizes of world leaves out the memory that a rank needs only once.
_FEW, _MANY = 8, 40


def table(rounds: int) -> Table:
    program = install.cargo("spmd-cli", "bench", "scale", ["tls"])
    ours = Spmd(OURS, install.cargo("spmd-cli", "bin", "spmd", ["tls"]))
    rows = [*_loopback(ours, rounds), _slow_link(ours, rounds), _idle(ours, program)]
    note = "Times on loopback are compared in the same placement of the cores."
    return Table("The cost of TLS", ["Case", "Plain", "TLS", "Comparison"], rows, note)


def _with(command: Command, tls: str) -> Command:
    return Command(command.words, {**command.env, "SPMD_TLS": tls, "SPMD_TOPOLOGY": "mesh"})


def _loopback(ours: Spmd, rounds: int) -> list[list[str]]:
    words: list[Word] = [ours.executable, "bench", "--json", _SHORT, _LONG]
    batches: dict[tuple[str, str], list[Batch]] = {}
    for number in range(2 * rounds):
        for tls in rotated(_SWITCH, number):
            for case, some in run_cases(_with(ours.launch("tcp", 2, words), tls), 2)[1].items():
                batches.setdefault((case, tls), []).extend(some)
    rows = []
    for case in (_SHORT, _LONG):
        plain, encrypted = like_with_like([batches[case, tls] for tls in _SWITCH])
        cells = [figure(plain * 1e6), figure(encrypted * 1e6), f"{encrypted / plain:.2f} times"]
        rows.append([f"Loopback, {case}, µs", *cells])
    return rows


def _slow_link(ours: Spmd, rounds: int) -> list[str]:
    with gigabit_hosts(2) as hosts:
        cluster = Cluster(hosts)
        commands = cluster.ranks([ours.executable, "bench", "--json", _LONG])
        entrants = {f"TLS {tls}": [_with(each, tls) for each in commands] for tls in _SWITCH}
        medians = cluster.medians(entrants, rounds)
    rates = [16 * MIB / seconds[_LONG] for seconds in medians.values()]
    cells = [figure(rate / 1e6) for rate in rates]
    return [f"1 Gbit/s, {_LONG}, MB/s", *cells, f"{rates[1] / BYTES_PER_SECOND:.1%} of the link"]


def _idle(ours: Spmd, program: Path) -> list[str]:
    def kib_per_rank(ranks: int, tls: str) -> float:
        output = run(_with(ours.launch("tcp", ranks, [program, "idle-links"]), tls)).output
        figures = [json.loads(line) for line in output.splitlines()]
        return mean(float(each["idle_bytes"]) for each in figures if "idle_bytes" in each) / 1024

    plain, encrypted = (
        (kib_per_rank(_MANY, tls) - kib_per_rank(_FEW, tls)) / (_MANY - _FEW) for tls in _SWITCH
    )
    cells = [f"{plain:.0f}", f"{encrypted:.0f}", f"{encrypted - plain:.0f} more"]
    return ["An idle link after long messages, KiB at each end", *cells]
