# Sourced by the scripts here: strict mode, the repository's root, and their shared steps.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
tools=$root/build/tools/bin

export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
unset PYTHONPATH
if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=$root/.ci/cached; fi

step() { printf '\n== %s\n' "$*"; }

fail() {
  echo "$*" >&2
  exit 1
}

requirements() { python3 "$root/.ci/requirements.py" "$@"; }

# Keeps an environment that can build and test the package, and does not hold it.
prepare_tools() {
  [[ -x $tools/pip ]] || python3 -m venv build/tools
  "$tools/pip" install cmake ninja -r <(requirements build run test)
  "$tools/pip" install --no-deps -r <(requirements headers)
}

# Installs the checkout in FOLDER/site, recompiling only what has changed since the last time.
# Usage: build_into FOLDER [PIP_OPTION...]
build_into() {
  rm -rf "$1/site"
  PATH=$tools:$PATH "$tools/pip" install --no-build-isolation --no-deps --target "$1/site" \
    -Cbuild-dir="$1/cmake" -Cinstall.strip=false "${@:2}" .
}
