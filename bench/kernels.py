"""What the inner loops cost: copies under a slow `memcpy`, and sums in half precision."""

from collections.abc import Mapping, Sequence

import install
from compare import arguments, rotated, run_cases
from libraries import Mode, Spmd
from placement import Batch, like_with_like
from processes import Command
from tables import Table, figure

# The cases of `spmd bench` from 64 KiB, and the operations in a batch of each.
_LONG = {
    "ping-pong/64KiB": 200,
    "ping-pong/64KiB@worst": 200,
    "ping-pong/1MiB": 20,
    "ping-pong/16MiB": 2,
    "all-reduce/64KiB": 200,
    "all-reduce/64KiB@worst": 200,
    "all-reduce/1MiB": 20,
    "all-reduce/16MiB": 2,
    "broadcast/1MiB": 20,
    "all-to-all/1MiB": 20,
}
_TYPES = ("f32", "f16", "bf16")
_NOTE = "Times are compared in the same placement of the cores."


def copying(ours: Spmd, modes: Sequence[Mode], rounds: int) -> Table:
    preload = {"LD_PRELOAD": str(install.c_library("slow_memcpy"))}
    rows = []
    for mode in modes:
        plain = _command(ours, mode, _LONG)
        commands = [plain, Command(plain.words, {**plain.env, **preload})]
        found = _batches(commands, rounds)
        for case in _LONG:
            usual, slow = like_with_like([batches[case] for batches in found])
            cells = [figure(usual * 1e6), figure(slow * 1e6), f"{slow / usual:.2f}"]
            rows.append([f"{mode}: {case}", *cells])
    header = ["2 ranks", "As it is, µs", "With Zen 3's memcpy, µs", "Ratio"]
    return Table("Long copies", header, rows, _NOTE)


def half_precision(ours: Spmd, modes: Sequence[Mode], rounds: int) -> Table:
    cases = {f"sum/{name}": 10 for name in _TYPES}
    rows = []
    for mode in modes:
        [found] = _batches([_command(ours, mode, cases)], 2 * rounds)
        single, *halves = like_with_like([found[case] for case in cases])
        rows.append([mode, figure(single * 1e6), *(f"{half / single:.2f}" for half in halves)])
    header = ["2 ranks", "f32, µs", "f16 over f32", "bf16 over f32"]
    return Table("An all-reduce of 1 MiB", header, rows, _NOTE)


def _command(ours: Spmd, mode: Mode, cases: Mapping[str, int]) -> Command:
    return ours.launch(mode, 2, [ours.scale_program(), "programs", *arguments(cases)])


def _batches(commands: Sequence[Command], rounds: int) -> list[dict[str, list[Batch]]]:
    """Those of each command by case, from runs that take turns."""
    found: list[dict[str, list[Batch]]] = [{} for _ in commands]
    for number in range(rounds):
        for index in rotated(range(len(commands)), number):
            for case, some in run_cases(commands[index], 2)[1].items():
                found[index].setdefault(case, []).extend(some)
    return found
