"""Check that an sdist and its Linux wheel hold what git tracks, and nothing stray."""

import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

MAX_WHEEL_BYTES = 2_500_000


def differences(archive: str, found: set[str], expected: set[str]) -> list[str]:
    missing = [f"The {archive} lacks {name}." for name in sorted(expected - found)]
    return missing + [f"The {archive} has a stray {name}." for name in sorted(found - expected)]


def sdist_faults(path: Path, tracked: list[str]) -> list[str]:
    with tarfile.open(path) as sdist:
        found = {name.partition("/")[2] for name in sdist.getnames()}
    expected = {name for name in tracked if not name.startswith((".ci/", ".github/"))}
    return differences("sdist", found, expected | {"PKG-INFO"})


def wheel_faults(path: Path, tracked: list[str]) -> list[str]:
    with zipfile.ZipFile(path) as wheel:
        files = {
            re.sub(r"^.*\.dist-info/|\.cpython-[^.]*", "", entry.filename): wheel.read(entry)
            for entry in wheel.infolist()
            if not entry.is_dir()
        }
    modules = {name.replace(".pyx", ".so") for name in tracked if name.endswith(".pyx")}
    modules.add("shallowfast/_core.so")
    expected = {
        *(name for name in tracked if re.fullmatch(r"shallowfast/.*\.(pyi?|jinja)", name)),
        *(f"licenses/{name}" for name in tracked if name.startswith("licenses/")),
        *modules,
        *(name.replace(".so", ".pyi") for name in modules),
        *("shallowfast/py.typed", "METADATA", "RECORD", "WHEEL", "entry_points.txt"),
    }
    faults = differences("wheel", set(files), expected)
    faults += [f"{name} is not stripped." for name in modules if b".symtab" in files.get(name, b"")]
    if path.stat().st_size > MAX_WHEEL_BYTES:
        faults.append(f"The wheel is over {MAX_WHEEL_BYTES:,} bytes.")
    return faults


if __name__ == "__main__":
    sdist, wheel = map(Path, sys.argv[1:])
    listing = ["git", "ls-tree", "-r", "--name-only", "HEAD"]
    tracked = subprocess.check_output(listing, text=True).splitlines()
    for archive in (sdist, wheel):
        print(f"{archive.name}: {archive.stat().st_size:,} bytes")
    sys.exit("\n".join(sdist_faults(sdist, tracked) + wheel_faults(wheel, tracked)) or None)
