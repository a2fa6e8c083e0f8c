"""Times fresh random requests against PyTorch and a streaming pass, and lists the worst."""

import argparse
import json
import random
import statistics
from pathlib import Path

import measure
from measure import Row
from random_workloads import random_workloads
from trial import ROOT


def shortfall(row: Row) -> float:
    """How many times faster the request must get to meet the target; 1 or less if it does."""
    if row.peers:
        return min(1 / row.speedup, row.over_stream / 1.25)
    return row.over_stream / 10


def describe(row: Row) -> str:
    workload = row.workload
    return (
        f"{workload['name']} {workload['dtype']}{workload['shape']} {json.dumps(workload['steps'])}"
    )


def report(rows: list[Row], shown: int) -> None:
    print(f"{'shortfall':>9} {'us':>10} {'/ stream':>8} {'speed-up':>8}  algorithm, request")
    for row in rows[:shown]:
        figures = f"{shortfall(row):9.2f} {row.poolserve:10.1f} {row.over_stream:8.1f}"
        print(f"{figures} {row.speedup:8.2f}  {row.algorithm}, {describe(row)}")
    for row in rows:
        if row.disagreeing and not row.peers:
            print(f"PyTorch gives another result, so counts as lacking it: {describe(row)}")
    shared, lacked = [r for r in rows if r.peers], [r for r in rows if not r.peers]
    for target, group in [
        ("Faster than PyTorch, or within 1.25x of the stream", shared),
        ("Lacking in PyTorch, and within 10x of the stream", lacked),
    ]:
        print(f"{target}: {sum(shortfall(row) <= 1 for row in group)} of {len(group)}")
    if shared:
        print(f"Median speed-up over PyTorch: {statistics.median(r.speedup for r in shared):.1f}")
    print(f"Median over the stream: {statistics.median(row.over_stream for row in rows):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser("./dev sweep", description=__doc__)
    measure.add_arguments(parser)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--min-bytes", type=int, default=1000)
    parser.add_argument("--max-bytes", type=int, default=500_000_000)
    parser.add_argument("--show", type=int, default=25, help="how many of the worst to list")
    parser.add_argument(
        "--worst", type=Path, default=ROOT / "build/worst.jsonl", help="gets those, as workloads"
    )
    arguments = parser.parse_args()

    if arguments.peers_from:
        rows = [Row(r.workload, peers=r.peers) for r in measure.load(arguments.peers_from)]
    else:
        sizes = arguments.min_bytes, arguments.max_bytes
        rows = [*map(Row, random_workloads(arguments.seed, arguments.count, *sizes))]
    contest = measure.Contest(arguments, ["PyTorch"])
    for row in rows:
        contest.run(row, rounds=1)
    # Noise could explain these, in either direction.
    for row in rows:
        if 0.8 < shortfall(row) < 2:
            contest.run(row, rounds=2)

    rows.sort(key=shortfall, reverse=True)
    print(f"{len(rows)} requests on {arguments.threads} thread(s). {contest.versions()}")
    report(rows, arguments.show)
    arguments.worst.write_text(
        "".join(json.dumps(r.workload) + "\n" for r in rows[: arguments.show])
    )
    if arguments.save:
        measure.save(rows, arguments.save)


if __name__ == "__main__":
    main()
