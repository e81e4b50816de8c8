#!/usr/bin/env bash
# Prints a PATH that has the named programs. Those that are missing are installed under .tools/.
# Usage: PATH=$(tools.sh PROGRAM...)
set -euo pipefail
here=$(dirname "$0")

is_usable() {
  case $1 in
    # Its release matters too, which mongodb.sh checks.
    mongod) false ;;
    # Debian ships venv apart from Python.
    python3) python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ;;
    # mongosh needs this release, and npm to install it.
    node) command -v npm >/dev/null && node -e 'const [major, minor] = process.versions.node.split("."); process.exit(+(major * 100 + +minor < 2019))' ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

provide() {
  case $1 in
    mongod) "$here/mongodb.sh" ;;
    chromium) "$here/chromium.sh" ;;
    javac) "$here/conda-tool.sh" openjdk=17 ;;
    mongodump | mongoexport) "$here/conda-tool.sh" mongo-tools ;;
    # It would bring the newest Java, on which Cassandra does not run.
    mvn) "$here/conda-tool.sh" maven openjdk=17 ;;
    node) "$here/conda-tool.sh" nodejs=22 ;;
    ps) "$here/conda-tool.sh" procps-ng ;;
    python3) "$here/conda-tool.sh" python=3.11 ;;
    weed) "$here/conda-tool.sh" seaweedfs ;;
    *) "$here/conda-tool.sh" "$1" ;;
  esac
}

path=$PATH
for program in "$@"; do
  if is_usable "$program"; then
    continue
  fi
  if ! folder=$(provide "$program"); then
    echo "$program was not found, and could not be installed; put it on PATH." >&2
    exit 1
  fi
  path=$folder:$path
done
echo "$path"
