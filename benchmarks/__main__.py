"""Race skadmm at its defaults against its peers, at equal accuracy."""

import argparse
import importlib
import json
import pkgutil
import sys
import time
from pathlib import Path

from benchmarks import adelie_process, machine, r_process, report, suites
from benchmarks.race import race

ACCURACY = 1e-6


def parse_arguments() -> argparse.Namespace:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"of {', '.join(known)} (default: all)")
    add("--case", action="append", metavar="SUBSTRING", help="run matching cases; may be repeated")
    add("--data", type=Path, metavar="DIRECTORY", help="add cases from this directory's .npz files")
    add("--adelie-python", metavar="PATH", help="the Python of an environment that has adelie")
    add("--rscript", action="append", metavar="PATH", help="of an R installation; may be repeated")
    add("--only", action="append", default=[], metavar="CONTENDER", help="may be repeated")
    add("--output", type=Path, metavar="FILE.json", help="written, or updated, after each case")
    add("--list", action="store_true", help="name the cases and run nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(known):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data: {arguments.data} is not a directory")
    arguments.suites = arguments.suites or known
    return arguments


def main() -> int:
    arguments = parse_arguments()
    adelie_process.python = arguments.adelie_python
    r_process.rscripts = arguments.rscript or r_process.rscripts
    output, only = arguments.output, arguments.only
    saved = json.loads(output.read_text()) if output and output.exists() else {"suites": {}}
    missed = matched = False
    for suite in arguments.suites:
        module = importlib.import_module(f"{suites.__name__}.{suite}")
        builders = dict(module.CASES)
        if arguments.data and hasattr(module, "data_cases"):
            builders |= module.data_cases(arguments.data)
        records = {}
        for name, build in builders.items():
            if arguments.case and not any(part in name for part in arguments.case):
                continue
            matched = True
            if arguments.list:
                print(f"{suite}: {name}")
                continue
            start = time.perf_counter()
            # With --only, the others' saved results stand, so that peers need timing only once.
            earlier = saved["suites"].setdefault(suite, {}).get(name, {}) if only else {}
            record = race(build(), getattr(module, "ACCURACY", ACCURACY), only, earlier.get("best"))
            for contender, result in record["results"].items():
                if result["failure"]:
                    print(f"{contender} failed: {result['failure']}", file=sys.stderr)
            record["results"] = earlier.get("results", {}) | record["results"]
            records[name] = saved["suites"].setdefault(suite, {})[name] = record
            missed |= report.missed(record)
            progress = " | ".join(report.rows(name, record)[0].cells)
            print(f"[{time.perf_counter() - start:4.1f} s] {progress}", file=sys.stderr)
            if output:
                saved["machine"] = machine.describe(**adelie_process.versions, **r_process.versions)
                output.write_text(json.dumps(saved, default=str))
        if records:
            print(report.table(suite, records), flush=True)
    if not matched:
        sys.exit("No case matches; --list names them.")
    if not arguments.list:
        print(machine.describe(**adelie_process.versions, **r_process.versions))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
