"""Run the benchmarks: python bench [SUITE or SUITE.CASE ...] --data FOLDER --json FILE

A suite is a module `suites/NAME.py`. Its cases are the functions in its `CASES`.
"""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import re
import shlex
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
SUITES = [x.name for x in pkgutil.iter_modules([str(HERE / "suites")]) if x.name[0] != "_"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python bench", description=__doc__)
    parser.add_argument("names", nargs="*", default=SUITES, help=f"any of: {', '.join(SUITES)}")
    parser.add_argument("--data", type=Path, help="the folder of data sets")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), help="where results go")
    parser.add_argument("--record", metavar="NAME", help="write to bench/results/NAME.json instead")
    parser.add_argument("--threads", type=int, help="for both sides (default: all cores)")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep's shapes")
    parser.add_argument("--only", nargs="+", default=[], help="the sweep's subjects (default: all)")
    return parser


def _command(options: argparse.Namespace) -> str:
    """Return the command that repeats this run, without this machine's paths."""
    words = ["python", "bench", *options.names]
    words += ["--data", "FOLDER"] if options.data else []
    words += ["--threads", str(options.threads)] if options.threads else []
    words += ["--seed", str(options.seed)] if options.seed else []
    words += ["--only", *options.only] if options.only else []
    return shlex.join(words)


def _commit() -> str:
    """Return the checkout's commit, followed by "-dirty" if its code has been edited since."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=HERE.parent, text=True).strip()

    edited = git("status", "--porcelain", "--", ".", ":!bench/results", ":!*.md")
    return git("rev-parse", "--short=12", "HEAD") + ("-dirty" if edited else "")


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def main() -> None:
    parser = _parser()
    options = parser.parse_args()

    # Set before NumPy loads: pinning OpenBLAS to an older CPU would slow the peers.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    if options.threads:
        os.environ["OMP_NUM_THREADS"] = str(options.threads)
    import shallowfast as sf
    from harness import Bench, MissingDataError
    from shallowfast._support.threads import thread_count

    bench = Bench(options.data, thread_count(None), options.seed, options.only)
    run = {"cpu": _cpu(), "isa": sf.instruction_set(), "threads": bench.threads}
    print(*(f"{key}={value}" for key, value in run.items()))
    run["command"] = _command(options)
    if options.record:
        run["commit"] = _commit()
        options.json = HERE / "results" / f"{options.record}.json"
    for name in options.names:
        suite, _, wanted = name.partition(".")
        if suite not in SUITES:
            parser.error(f"no suite {suite!r}; there are {', '.join(SUITES)}")
        cases = {case.__name__: case for case in importlib.import_module(f"suites.{suite}").CASES}
        if wanted and wanted not in cases:
            parser.error(f"{suite} has no case {wanted!r}; it has {', '.join(cases)}")
        for case in [wanted] if wanted else cases:
            print(f"{suite}.{case}", flush=True)
            try:
                cases[case](bench)
            except (MissingDataError, ModuleNotFoundError) as missing:
                print(f"  skipped: {missing}")
            finally:
                report = json.dumps({**run, "results": bench.rows}, indent=1)
                options.json.write_text(report + "\n")


if __name__ == "__main__":
    main()
