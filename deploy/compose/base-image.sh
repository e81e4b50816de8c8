#!/usr/bin/env bash
# Prints the name of an official image if the engine has it or can pull it, and otherwise that of its stand-in.
# Usage: base-image.sh NAME:TAG
set -euo pipefail

if docker image inspect "$1" >/dev/null 2>&1 || docker pull "$1" >&2; then
  echo "$1"
else
  echo "$1 cannot be pulled, so a stand-in takes its place." >&2
  "$(dirname "$0")/stand-in.sh" "${1%%:*}"
fi
