"""The scale benchmarks. Their ranks run `spmd-cli/benches/scale`; this starts and reports them."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import counts
import install
import kernels
import links
import tls
from compare import rotated
from libraries import Mode, Mpi, Spmd
from processes import BenchError, run
from tables import Table, figure

MIB = 1 << 20
# One run's figures by name: a value from each process that printed one.
Figures = dict[str, list[float]]


@dataclass(frozen=True)
class Scale:
    ours: Spmd
    peers: Sequence[Mpi]
    modes: Sequence[Mode]
    rounds: int

    @property
    def program(self) -> Path:
        return self.ours.scale_program()

    @property
    def open_mpis(self) -> list[Mpi]:
        return [mpi for mpi in self.peers if mpi.is_open_mpi]

    def runs(self, benchmark: str, mode: Mode, ranks: int, **settings: str) -> list[Figures]:
        """The figures of each round, with the time from start to exit as `wall_seconds`."""
        command = self.ours.launch(mode, ranks, [self.program, benchmark])
        # A fallback on the star would pass for a mesh that costs little.
        command = replace(command, env={**command.env, "SPMD_TOPOLOGY": "mesh", **settings})
        rounds = []
        for _ in range(self.rounds):
            outcome = run(command)
            figures = {"wall_seconds": [outcome.seconds]}
            for line in outcome.output.splitlines():
                for name, value in json.loads(line).items():
                    figures.setdefault(name, []).append(value)
            rounds.append(figures)
        return rounds


def _world(mode: Mode, ranks: int) -> str:
    return f"{ranks:,} {'processes over TCP' if mode == 'tcp' else mode}"


def _median(runs: Sequence[Figures], name: str) -> float:
    return median(max(figures[name]) for figures in runs)


def many_ranks(scale: Scale) -> Table:
    rows = []
    for mode in scale.modes:
        for ranks in (102, 1024) if mode == "threads" else (13, 128):
            runs = scale.runs("ranks", mode, ranks)
            wall, calls = _median(runs, "wall_seconds"), _median(runs, "seconds")
            memory = median(sum(figures["grown_bytes"]) for figures in runs)
            cells = [wall * 1e3, calls * 1e3, wall * 1e3 / ranks, memory / 1024 / ranks]
            rows.append([_world(mode, ranks), *map(figure, cells)])
    header = ["World", "Start to exit, ms", "The calls, ms", "ms per rank", "KiB per rank"]
    note = "Memory is how far the resident set rose above its size at the start of `main`."
    return Table("Start, 100 barriers and all-reduces, close", header, rows, note)


def held_messages(scale: Scale) -> Table:
    rows = []
    for mode in scale.modes:
        runs = scale.runs("held", mode, 2)
        for key, what in (("receive", "receive of a waiting message"), ("ping_pong", "ping-pong")):
            none, held = (_median(runs, f"{key}_{state}_seconds") for state in ("none", "held"))
            cells = [figure(none * 1e9), figure(held * 1e9), f"{held / none:.2f}"]
            rows.append([f"{_world(mode, 2)}: {what}", *cells])
    header = ["8 B", "None held, ns", "4,000 held, ns", "Ratio"]
    return Table("Receiving while unrelated messages are held", header, rows)


def long_buffer(scale: Scale) -> Table:
    rows = []
    for mode in scale.modes:
        for ranks in (2, 5):
            runs = scale.runs("memory", mode, ranks)
            sharing = ranks if mode == "threads" else 1
            peak = max(max(figures["grown_bytes"]) for figures in runs) / sharing
            cells = [_median(runs, "seconds") * 1e3, peak / MIB - 1024]
            rows.append([_world(mode, ranks), *map(figure, cells)])
    header = ["World", "Time, ms", "MiB per rank beyond the buffer"]
    note = (
        "Memory is the highest resident set in any round: the mean of threads, the worst process."
    )
    return Table("An all-reduce of 1 GiB", header, rows, note)


def start_to_exit(scale: Scale) -> Table:
    hello = install.cargo("spmd-examples", "example", "hello")
    commands = {"spmd run": scale.ours.launch("processes", 2, [hello])}
    for mpi in scale.peers:
        commands[mpi.name] = mpi.launch("processes", 2, [mpi.program("hello")])
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for number in range(3 * scale.rounds):
        for name in rotated(list(commands), number):
            outcome = run(commands[name])
            if sorted(outcome.output.splitlines()) != ["rank 0 of 2 has 1", "rank 1 of 2 has 1"]:
                raise BenchError(f"under {name}, hello printed:\n{outcome.output}")
            seconds[name].append(outcome.seconds)
    rows = [
        [name, *(figure(statistic * 1e3) for statistic in (median(times), max(times)))]
        for name, times in seconds.items()
    ]
    header = ["Launcher", "Median, ms", "Slowest, ms"]
    return Table("A 2-rank hello, from start to exit", header, rows)


def exact_sum(scale: Scale) -> Table:
    runs = scale.runs("exact-sum", "threads", 1)
    rows = []
    for key, what in (
        ("unit", "Between 0 and 1"),
        ("signed", "Between -1 and 1"),
        ("wide", "Both signs, over 600 binary orders"),
    ):
        plain, exact = (_median(runs, f"{key}_{way}_seconds") for way in ("plain", "exact"))
        rows.append([what, figure(plain * 1e6), figure(exact * 1e6), f"{exact / plain:.2f}"])
    header = ["Values", "Ordered sum, µs", "exact_sum, µs", "Ratio"]
    return Table("Summing a million values on one rank", header, rows)


def values(scale: Scale) -> Table:
    rows = []
    for mode in scale.modes:
        runs = scale.runs("values", mode, 2)
        for length in (1_000, 100_000, 1_000_000):
            plain, value = (_median(runs, f"{way}_{length}_seconds") for way in ("plain", "value"))
            cells = [figure(plain * 1e6), figure(value * 1e6), f"{value / plain:.1f}"]
            rows.append([f"{_world(mode, 2)}: {length:,} values", *cells])
    return Table("A Vec<f64>, one way", ["Case", "send, µs", "send_value, µs", "Ratio"], rows)


def files(scale: Scale) -> Table:
    rows = []
    for mode in scale.modes:
        for ranks in (2, 8):
            runs = scale.runs("files", mode, ranks)
            cells = []
            for keys in (("write", "save"), ("read", "load")):
                plain, ours = (_median(runs, f"{key}_seconds") for key in keys)
                cells += [figure(plain * 1e3), figure(ours * 1e3), f"{plain / ours:.2f}"]
            rows.append([_world(mode, ranks), *cells])
    header = ["World", "Write, ms", "save, ms", "Speed", "Read, ms", "load, ms", "Speed"]
    note = "A speed is a share of the plain call's. The files are in the folder `TMPDIR`."
    return Table("An array of 128 MiB, beside one plain write or read", header, rows, note)


def ids(scale: Scale) -> Table:
    rows = []
    for mode in scale.modes:
        runs = scale.runs("ids", mode, 2)
        for order in ("consecutive", "scattered"):
            few, some, many = (_median(runs, f"{order}_{10**n}_seconds") for n in (4, 5, 6))
            cells = [figure(seconds * 1e3) for seconds in (few, some, many)]
            growth = f"{some / few:.1f}, {many / some:.1f}"
            rows.append([f"{_world(mode, 2)}: {order}", *cells, growth])
    header = ["Ids for each rank", "10,000, ms", "100,000, ms", "1,000,000, ms", "Growth"]
    return Table("Making a Ghosts, and its first fetch", header, rows)


def profile_cost(scale: Scale) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        ways = {
            "Off": {},
            "SPMD_PROFILE=on": {"SPMD_PROFILE": "on"},
            "SPMD_TRACE=job.json": {"SPMD_TRACE": f"{folder}/job.json"},
            "SPMD_TRACE=job.svg": {"SPMD_TRACE": f"{folder}/job.svg"},
        }
        runs: dict[str, list[Figures]] = {way: [] for way in ways}
        for number in range(3 * scale.rounds):
            for way in rotated(list(ways), number):
                runs[way] += replace(scale, rounds=1).runs("profile", "processes", 4, **ways[way])
    rows = []
    for way, some in runs.items():
        seconds = _median(some, "seconds")
        cells = [seconds * 1e9, (seconds - _median(runs["Off"], "seconds")) * 1e9]
        rows.append([way, *map(figure, [*cells, _median(some, "grown_bytes") / MIB])])
    header = ["", "A call, ns", "More than when off, ns", "Largest process, MiB"]
    return Table("2 million calls on each of 4 processes", header, rows)


BENCHMARKS: dict[str, Callable[[Scale], Table]] = {
    "ranks": many_ranks,
    "held": held_messages,
    "memory": long_buffer,
    "startup": start_to_exit,
    "exact-sum": exact_sum,
    "copying": lambda scale: kernels.copying(scale.ours, scale.modes, scale.rounds),
    "half": lambda scale: kernels.half_precision(scale.ours, scale.modes, scale.rounds),
    "values": values,
    "files": files,
    "ids": ids,
    "profile": profile_cost,
    "instructions": lambda scale: counts.short_messages(scale.program),
    "growth": lambda scale: counts.growth(scale.program),
    "crowd": lambda scale: counts.crowd(scale.program, scale.ours),
    "links": lambda scale: links.speed(scale.program, scale.open_mpis, scale.rounds, 4, 1),
    "hosts": lambda scale: links.speed(scale.program, scale.open_mpis, scale.rounds, 2, 4),
    "hiding": lambda scale: links.hiding(scale.program, scale.open_mpis, scale.rounds),
    "traffic": lambda scale: links.traffic(scale.program),
    "tls": lambda scale: tls.table(scale.rounds),
}
# `memory` fills 5 GiB, so it runs only when it is named.
USUAL = [name for name in BENCHMARKS if name != "memory"]
# These leave out a baseline. It may have no arrays, and the others build programs of their own.
OURS_ONLY = ("files", "ids", "startup", "tls")
WITH_PEERS = ("startup", "links", "hosts", "hiding")
