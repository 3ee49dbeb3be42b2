"""Measures spmd beside Open MPI and MPICH, after installing and building what that needs.

python3 bench                                  every case, in about 3 minutes
python3 bench --mode tcp --ranks 2 all-reduce  a part of them
python3 bench solver transpose                 whole programs
python3 bench step --baseline ../before        a time step, beside another checkout too
python3 bench --over-mpi                       spmd over each MPI, beside that MPI alone
python3 bench --scale                          many ranks, long buffers and slow links
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import chart
import install
import libraries
import report
from compare import PROGRAMS, compare
from libraries import MODES, PEERS, Mpi, OverMpi, Spmd
from processes import BenchError, say
from scale import BENCHMARKS, OURS_ONLY, USUAL, WITH_PEERS, Scale
from tables import Table


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def new_file(text: str) -> Path:
    """Checked before the measurements, so that a typing error does not waste them."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file in a folder that exists")
    return path


def programs(case: str) -> list[str]:
    """The programs that this names, with or without a size."""
    return [name for name in PROGRAMS if case in (name, name.partition("/")[0])]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python3 bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        metavar="CASE",
        help="a case (all-reduce/4KiB), an operation, a size or worst;"
        f" or among the programs {', '.join(PROGRAMS)};"
        f" with --scale, one of {', '.join(BENCHMARKS)}",
    )
    add("--scale", action="store_true", help="run the scale benchmarks instead (some need root)")
    add("--over-mpi", action="store_true", help="run spmd over each peer, with 2 ranks")
    add("--mode", action="append", choices=MODES, help="may be repeated (default: all)")
    add("--ranks", action="append", type=positive, help="may be repeated (default: 2 and 8)")
    add(
        "--peer",
        action="append",
        choices=[*PEERS, "none"],
        help="may be repeated (default: ompi4 and ompi5, and with --scale or --over-mpi mpich too)",
    )
    add("--rounds", type=positive, help="default: 5, or 3 with --scale")
    add("--stock", action="store_true", help="leave out Open MPI with its eager limits raised")
    add(
        "--baseline",
        type=Path,
        metavar="CHECKOUT",
        help="another checkout with a release build of spmd-cli, to run beside ours",
    )
    add("--markdown", type=new_file, metavar="FILE", help="also write the tables here")
    add("--svg", type=new_file, metavar="FILE", help="draw the ratios to Open MPI here")
    add(
        "--envs",
        type=Path,
        metavar="DIR",
        default=os.environ.get("BENCH_ENVS") or install.BUILD,
        help="where the conda environments ompi5 and mpich5 are, or are to be made"
        " (default: $BENCH_ENVS, or target/bench)",
    )
    args = parser.parse_intermixed_args()

    wanted = args.peer or (PEERS if args.scale or args.over_mpi else ("ompi4", "ompi5"))
    args.peer = [key for key in PEERS if key in wanted]
    args.mode = [mode for mode in MODES if mode in (args.mode or MODES)]
    if args.over_mpi:
        args.mode = [mode for mode in args.mode if mode != "threads"]
        if args.scale or args.ranks or args.svg or args.baseline:
            parser.error("--scale, --ranks, --svg and --baseline do not apply to --over-mpi")
        if not (args.peer and args.mode):
            parser.error("--over-mpi needs a peer, and a mode other than threads")
    if args.scale and (args.ranks or args.svg):
        parser.error("--ranks and --svg do not apply to --scale")
    if args.scale and not set(args.cases) <= set(BENCHMARKS):
        parser.error(f"the scale benchmarks are {', '.join(BENCHMARKS)}")
    if args.scale and not set(args.cases or USUAL) & set(WITH_PEERS):
        args.peer = []
    if not args.scale:
        args.cases = [name for case in args.cases for name in programs(case) or [case]]
    if set(args.cases) & set(PROGRAMS) and set(args.cases) - set(PROGRAMS):
        parser.error("programs run without other cases")
    if args.svg and args.cases and all(case.lower().endswith("worst") for case in args.cases):
        parser.error("--svg does not draw the worst offsets")
    if args.svg and set(args.peer) <= {"mpich"}:
        parser.error("--svg needs Open MPI among the peers")
    args.ranks = sorted(set(args.ranks or (2, 8)))
    if args.ranks[0] < 2:
        parser.error("a comparison needs at least 2 ranks")
    return args


def measure(args: argparse.Namespace) -> Sequence[Table]:
    """Prints each table as soon as it is known."""
    baseline = [libraries.baseline(args.baseline.resolve())] if args.baseline else []
    ours = libraries.ours()
    peers = [libraries.peer(key, args.envs.resolve()) for key in args.peer]
    tables = []
    if args.scale:
        for name in dict.fromkeys(args.cases or USUAL):
            for build in [ours] if name in OURS_ONLY else [ours, *baseline]:
                say(f"measuring {name} for {build.name}")
                table = BENCHMARKS[name](Scale(build, peers, args.mode, args.rounds or 3))
                tables.append(
                    table if build is ours else replace(table, title=f"{table.title} (baseline)")
                )
                print(tables[-1].text(), flush=True)
        return tables

    tuned = [replace(mpi, tuned=True) for mpi in peers if mpi.is_open_mpi and not args.stock]
    rounds = args.rounds or 5
    if args.over_mpi:
        comparisons = []
        for mpi in (*peers, *tuned):
            over = OverMpi(ours.name, ours.executable, mpi=mpi)
            comparisons += compare([over, mpi], args.mode, [2], args.cases, rounds)
    else:
        entrants: list[Spmd | Mpi] = [ours, *baseline, *peers, *tuned]
        comparisons = compare(entrants, args.mode, args.ranks, args.cases, rounds)
    tables = report.tables(comparisons, rounds)
    print(*(table.text() for table in tables), sep="\n")
    if args.svg:
        drawn = [each for each in comparisons if not each.is_swept]
        args.svg.write_text(chart.svg(drawn, report.processor()), "utf-8")
    return tables


def main() -> int:
    args = parse()
    # Unwinding ends the running ranks and removes the network namespaces.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        tables = measure(args)
        conditions = report.conditions()
        print(conditions)
        if args.markdown:
            sections = [*(table.markdown() for table in tables), conditions + "\n"]
            args.markdown.write_text("\n".join(sections), "utf-8")
    except (BenchError, OSError) as error:
        say(f"bench: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
