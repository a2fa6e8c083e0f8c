"""Times the workloads on poolserve, a streaming pass and the peers, and prints a Markdown table."""

import argparse
import json
import math
from pathlib import Path
from statistics import geometric_mean

import measure
from measure import Row
from trial import ROOT

PEERS = ["oneDNN", "ONNX Runtime", "PyTorch", "OpenVINO", "MNN"]


def meets_target(row: Row) -> bool:
    return row.speedup >= 2 or row.over_stream <= 1.25


def print_line(name: str, cells: list[str]) -> None:
    print(f"| {name:22} | " + " | ".join(f"{cell:>8}" for cell in cells) + " |", flush=True)


def print_row(row: Row) -> None:
    times = [f"{t:.1f}" if t < 100 else f"{t:.0f}" for t in (row.poolserve, row.stream)]
    for peer in PEERS:
        absent = "differs" if peer in row.disagreeing else ""
        times.append(f"{row.peers[peer]:.0f}" if peer in row.peers else absent)
    ratios = [f"{row.over_stream:.2f}", f"{row.speedup:.1f}" + ("" if meets_target(row) else " !")]
    print_line(row.workload["name"], times + ratios)


def print_summary(rows: list[Row]) -> None:
    met = sum(map(meets_target, rows))
    print(
        f"\nTwice the best peer, or within 1.25x of the stream: {met} of {len(rows)} (! is a miss)"
    )
    print(f"Geometric mean over the stream: {geometric_mean(r.over_stream for r in rows):.2f}")
    floats = [row for row in rows if "float" in row.workload["dtype"]]
    for label, group in ("all", rows), ("float", floats):
        if speedups := [row.speedup for row in group if row.peers]:
            print(f"Geometric mean speed-up, {label} workloads: {geometric_mean(speedups):.2f}")


def draw_chart(rows: list[Row], threads: int, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = sorted((row for row in rows if row.peers), key=lambda row: row.speedup)
    names = [row.workload["name"] for row in rows]
    ours = [row.over_stream for row in rows]
    theirs = [row.over_stream * row.speedup for row in rows]
    figure = Figure((8, 1.2 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.hlines(names, ours, theirs, "#c8c8c8", zorder=1)
    axes.scatter(theirs, names, color="#d9730d", label="best peer")
    axes.scatter(ours, names, color="#1f5fbf", label="poolserve")
    axes.axvline(1, color="black", linewidth=0.8, label="streaming pass")
    axes.set_xscale("log")
    ticks = [2**power for power in range(math.ceil(math.log2(max(theirs + ours))) + 1)]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.margins(y=0.02)
    axes.set_xlabel(f"Time over a streaming pass, on {threads} thread(s); lower is better")
    axes.legend(loc="lower right")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    measure.add_arguments(parser)
    parser.add_argument("--workloads", type=Path, default=ROOT / "tests/bench/workloads.jsonl")
    parser.add_argument("--filter", default="", help="parts of names, with commas between")
    parser.add_argument("--chart", type=Path, default=ROOT / "build/performance.png")
    arguments = parser.parse_args()

    if arguments.peers_from:
        rows = [Row(r.workload, peers=r.peers) for r in measure.load(arguments.peers_from)]
    else:
        rows = [Row(json.loads(line)) for line in arguments.workloads.read_text().splitlines()]
    parts = arguments.filter.split(",")
    rows = [row for row in rows if any(part in row.workload["name"] for part in parts)]
    if not rows:
        parser.error("no workload matches --filter")

    contest = measure.Contest(arguments, PEERS)
    print(f"Microseconds on {arguments.threads} thread(s). {contest.versions()}\n")
    columns = ["poolserve", "stream", *PEERS, "over stream", "speed-up"]
    print_line("Workload", columns)
    print_line("---", ["---:"] * len(columns))
    for row in rows:
        contest.run(row, rounds=4)
        print_row(row)
    print_summary(rows)
    if arguments.save:
        measure.save(rows, arguments.save)
    if not arguments.peers_from:
        draw_chart(rows, arguments.threads, arguments.chart)
        print(f"Chart: {arguments.chart}")


if __name__ == "__main__":
    main()
