"""Counts instructions with callgrind. Unlike times, counts are the same on a busy machine."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import install
from libraries import Spmd
from processes import BenchError, Command, Word, run
from tables import Table

_SHORT = {
    "message": "Threads: a send and its receive",
    "profiled": "The same with the profile on",
    "requests": "Threads: a send and its receive by requests, with a scope at each end",
    "broadcast": "Threads: a broadcast, at both of 2 ranks",
}
_GROWING = {
    "one-tag": "A send and its receive, past held messages of one other tag",
    "tags": "The same, past held messages of as many tags",
    "groups": "The same in a group, past held messages of as many groups",
    "any": "recv_any, draining messages of as many tags",
    "probe": "probe(None, None) and a receive, draining the same",
    "senders": "The same with 4,000 messages from each of 1, then 10 ranks",
}
# Starts callgrind on rank 0 alone. Its first argument is the number of callgrind's words.
_ON_RANK_0 = '[ "$SPMD_RANK" = 0 ] || shift "$0"; exec "$@"'


def instructions(program: Path, case: Sequence[Word], launcher: Sequence[Word] = ()) -> float:
    """Those of one operation of a case of `spmd-cli/benches/scale/counts.rs`."""
    install.debian("valgrind")
    with tempfile.TemporaryDirectory() as folder:
        counts = Path(folder) / "counts"
        words: list[Word] = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={counts}"]
        words += ["--toggle-collect=*counts::counted*"]
        if launcher:
            words = [*launcher, "sh", "-c", _ON_RANK_0, len(words), *words]
        output = run(Command([*words, program, "count", *case])).output
        total = re.search(r"^totals: (\d+)", counts.read_text(errors="replace"), re.MULTILINE)
    if not total or total[1] == "0":
        raise BenchError(f"callgrind counted nothing in {case[0]}")
    return int(total[1]) / float(json.loads(output)["operations"])


def short_messages(program: Path) -> Table:
    rows = [[what, f"{instructions(program, [case]):,.0f}"] for case, what in _SHORT.items()]
    return Table("Instructions for 8 bytes", ["Case", "Instructions"], rows)


def growth(program: Path) -> Table:
    rows = []
    for case, what in _GROWING.items():
        few, many = (instructions(program, [case, held]) for held in (400, 4000))
        rows.append([what, f"{few:,.0f}", f"{many:,.0f}", f"{many / few:.2f}"])
    header = ["Instructions for one message", "400 held", "4,000 held", "Ratio"]
    return Table("Ten times the messages, tags, groups and senders", header, rows)


def crowd(program: Path, ours: Spmd) -> Table:
    found = {
        ranks: instructions(program, ["processes"], ours.launch("processes", ranks, []).words)
        for ranks in (2, 13, 128)
    }
    rows = [[str(ranks), f"{it:,.0f}", f"{it / found[2]:.2f}"] for ranks, it in found.items()]
    title = "An 8-byte receive and send between two processes"
    return Table(title, ["Processes in the world", "Instructions", "Ratio"], rows)
