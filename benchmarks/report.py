"""Render saved results as Markdown tables and a chart: ``python -m benchmarks.report FILES``."""

import argparse
import json
import math
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.race import OURS, relative_error

Record = dict[str, Any]  # what `race` returns for one case


class Row(NamedTuple):
    """skadmm against one peer. `ratio` is the peer's time over skadmm's."""

    case: str
    cells: list[str]
    ratio: float | None
    is_bound: bool
    ranked: bool


def duration(seconds: float) -> str:
    """Format a time to three digits."""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def size(n_bytes: float) -> str:
    """Format an amount of memory."""
    return f"{n_bytes / 1e6:,.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"


def markdown(header: list[str], lines: list[list[str]]) -> str:
    """Format a table."""
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def missed(record: Record) -> bool:
    """Tell whether skadmm ran and failed to reach the accuracy."""
    return OURS in record["results"] and _error(record, OURS) > record["accuracy"]


def _error(record: Record, name: str) -> float:
    return relative_error(record["results"][name]["objective"], record["best"])


def _our_cells(record: Record) -> list[str]:
    ours = record["results"].get(OURS)
    if ours is None:
        return ["", ""]
    if ours["failure"]:
        return ["**FAILED**", ours["failure"].partition("\n")[0]]
    error = f"{_error(record, OURS):.0e}" if ours["objective"] else ""
    if error and sum(bool(result["objective"]) for result in record["results"].values()) == 1:
        error = "unchecked"  # no peer has given an objective to compare it with
    return [duration(ours["seconds"]), f"**MISSED: {error}**" if missed(record) else error]


def _row(case: str, record: Record, names: list[str], ranked: bool) -> Row:
    """Compare skadmm with the fastest of the peers in `names`."""
    results = record["results"]
    accurate = [name for name in names if _error(record, name) <= record["accuracy"]]
    failed = [name for name in names if results[name]["failure"]]
    short = [name for name in names if name not in accurate + failed]
    slow = [name for name in short if not results[name]["exhausted"]]
    # With no accurate peer, the time after which the others gave up bounds the ratio from below.
    fastest = min(accurate or slow or short, key=lambda n: results[n]["seconds"], default=None)
    notes = [f"{name} failed" for name in failed]
    notes += [f"{name} stops at {_error(record, name):.0e}" for name in short if name not in slow]
    cells, ratio = ["", "", ""], None
    if fastest:
        seconds, sign = results[fastest]["seconds"], "" if accurate else "> "
        notes += [f"{n} too slow" for n in slow if not accurate or results[n]["seconds"] < seconds]
        if OURS in results and not results[OURS]["failure"]:
            ratio = seconds / results[OURS]["seconds"]
        shown = f"{sign}{ratio:.2f}" if ratio else ""
        cells = [fastest if accurate else "none accurate", sign + duration(seconds), shown]
    label = case if ranked else f"{case} (not ranked)"
    cells = [label, *_our_cells(record), *cells, "; ".join(notes)]
    return Row(case, cells, ratio, not accurate, ranked)


def rows(case: str, record: Record) -> list[Row]:
    """Return a row for the fastest ranked peer, and one for each peer that is not ranked."""
    peers = {name: result for name, result in record["results"].items() if name != OURS}
    ranked = [name for name in peers if peers[name]["ranked"]]
    extra = [_row(case, record, [name], ranked=False) for name in peers if name not in ranked]
    return [_row(case, record, ranked, ranked=True), *extra] if ranked or not extra else extra


def _scored(records: dict[str, Record]) -> list[Row]:
    return [row for item in records.items() for row in rows(*item) if row.ranked and row.ratio]


def table(suite: str, records: dict[str, Record]) -> str:
    """Return a suite's table and summary."""
    header = ["case", OURS, "error", "fastest peer", "its time", "ratio", "notes"]
    parts = [f"### {suite}", markdown(header, [r.cells for c in records.items() for r in rows(*c)])]
    if scored := _scored(records):
        mean = geometric_mean(row.ratio for row in scored)
        worst = min(scored, key=lambda row: row.ratio)
        bound = "at least " if any(row.is_bound for row in scored) else ""
        parts.append(
            f"Geometric mean of {len(scored)} ratios: {bound}{mean:.2f}. "
            f"Worst: {worst.ratio:.2f} ({worst.case})."
        )
    if misses := [case for case, record in records.items() if missed(record)]:
        parts.append(f"**SKADMM FAILED OR MISSED THE ACCURACY ON: {'; '.join(misses)}**")
    return "\n\n".join(parts) + "\n"


def chart(suites: dict[str, dict[str, Record]], file: Path) -> None:
    """Draw every ratio as a dot, one line per suite."""
    from matplotlib.figure import Figure

    scored = {suite: found for suite in suites if (found := _scored(suites[suite]))}
    figure = Figure(figsize=(8, 1.4 + 0.45 * len(scored)), layout="constrained")
    axes = figure.subplots()
    points: dict[str, list[tuple[float, float]]] = {}
    for line, (suite, found) in enumerate(scored.items()):
        for index, row in enumerate(found):
            kind = "lower bound" if row.is_bound else "case"
            kind = "accuracy missed" if missed(suites[suite][row.case]) else kind
            spread = 0.5 * ((index + 0.5) / len(found) - 0.5)
            points.setdefault(kind, []).append((row.ratio, line + spread))
        points.setdefault("geometric mean", []).append(
            (geometric_mean(row.ratio for row in found), line)
        )
    styles = {
        "case": {"marker": "o", "color": "tab:blue", "s": 22},
        "lower bound": {"marker": ">", "color": "tab:blue", "s": 30},
        "accuracy missed": {"marker": "x", "color": "tab:red"},
        "geometric mean": {"marker": "|", "color": "black", "s": 450},
    }
    for kind in filter(points.__contains__, styles):
        axes.scatter(*zip(*points[kind], strict=True), label=kind, **styles[kind])
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="time of the fastest peer / time of skadmm")
    axes.set(yticks=range(len(scored)), yticklabels=list(scored), ylim=(len(scored) - 0.4, -0.6))
    low, high = axes.get_xlim()
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks = [tick for k in powers for m in (1, 3) if low <= (tick := m * 10.0**k) <= high]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.grid(axis="x", alpha=0.25)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="later files replace earlier cases")
    parser.add_argument("--chart", type=Path, help="the PNG to write (default: beside the first)")
    arguments = parser.parse_args()
    runs = [json.loads(file.read_text()) for file in arguments.files]
    suites: dict[str, dict[str, Record]] = {}
    for run in runs:
        for suite, records in run["suites"].items():
            suites.setdefault(suite, {}).update(records)
    for suite, records in suites.items():
        print(table(suite, records))
    print(*dict.fromkeys(run["machine"] for run in runs), sep="\n\n")
    chart(suites, arguments.chart or arguments.files[0].with_suffix(".png"))


if __name__ == "__main__":
    main()
