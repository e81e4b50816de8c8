#!/usr/bin/env bash
# Installs a package from conda-forge under .tools/, unless it is there, and prints the folder of its programs.
# Any further packages are installed with it.
# Usage: conda-tool.sh PACKAGE[=VERSION]...
set -euo pipefail
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/${1/=/-}

if [[ ! -e $prefix/installed ]]; then
  installer=$(command -v micromamba || command -v mamba || command -v conda) || exit 1
  echo "Installing $1 from conda-forge into $prefix" >&2
  rm -rf "$prefix"
  "$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
  touch "$prefix/installed"
fi
echo "$prefix/bin"
