#!/usr/bin/env bash
# Prints the folder that holds mongod and mongos: from PATH, or else installed from conda-forge.
# MONGODB_VERSION chooses another release than 8.0.
set -euo pipefail
version=${MONGODB_VERSION:-8.0}

if command -v mongos >/dev/null && [[ $(mongod --version 2>/dev/null) == "db version v$version"* ]]; then
  dirname "$(command -v mongod)"
elif ! "$(dirname "$0")/conda-tool.sh" "mongodb=$version"; then
  cat >&2 <<MESSAGE
MongoDB $version was not found, and could not be installed. Install either of:
  - MongoDB $version, with mongod and mongos on PATH: https://www.mongodb.com/try/download/community
  - micromamba, mamba or conda, with which this script fetches it: https://mamba.readthedocs.io
MESSAGE
  exit 1
fi
