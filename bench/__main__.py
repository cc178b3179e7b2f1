"""Run the benchmarks: python bench [SUITE or SUITE.CASE ...] --data FOLDER --json FILE

A suite is a module `suites/NAME.py`. Its cases are the functions in its `CASES`.
"""

import argparse
import importlib
import json
import os
import pkgutil
import platform
from pathlib import Path

HERE = Path(__file__).parent


def main() -> None:
    suites = [x.name for x in pkgutil.iter_modules([HERE / "suites"]) if x.name[0] != "_"]
    parser = argparse.ArgumentParser(prog="python bench", description=__doc__)
    parser.add_argument("names", nargs="*", default=suites, help=f"any of: {', '.join(suites)}")
    parser.add_argument("--data", type=Path, help="a folder of NAME.npz files")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), help="where results go")
    parser.add_argument("--threads", type=int, help="for both sides (default: all cores)")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep's shapes")
    parser.add_argument("--only", nargs="+", default=[], help="the sweep's subjects (default: all)")
    options = parser.parse_args()

    # Set before NumPy loads: pinning OpenBLAS to an older CPU would slow the peers.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    if options.threads:
        os.environ["OMP_NUM_THREADS"] = str(options.threads)
    import shallowfast as sf
    from harness import Bench, MissingDataError
    from shallowfast._support.runtime import thread_count

    bench = Bench(options.data, thread_count(None), options.seed, options.only)
    machine = {"cpu": platform.machine(), "isa": sf.instruction_set(), "threads": bench.threads}
    print(*(f"{key}={value}" for key, value in machine.items()))
    for name in options.names:
        suite, _, wanted = name.partition(".")
        if suite not in suites:
            parser.error(f"no suite {suite!r}; there are {', '.join(suites)}")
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
                options.json.write_text(json.dumps({**machine, "results": bench.rows}, indent=1))


if __name__ == "__main__":
    main()
