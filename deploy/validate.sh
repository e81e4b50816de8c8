#!/usr/bin/env bash
# Checks the Kubernetes manifests against the API's schemas, and the systemd units with systemd's own parser.
set -euo pipefail
cd "$(dirname "$0")"
# This package holds the schemas, so only its installation needs a network.
version=1.37.0
tool=$(dirname "$PWD")/.tools/kubernetes-validate-$version

# Both tools merely warn of what they do not recognise, such as a misspelt kind or key.
silent() {
  local output
  output=$("$@" 2>&1) && [[ -z $output ]] && return
  echo "$output" >&2
  return 1
}

if [[ ! -x $tool/bin/kubernetes-validate ]]; then
  echo "Installing kubernetes-validate from PyPI into $tool" >&2
  python3 -m venv "$tool"
  "$tool/bin/pip" install --quiet "kubernetes-validate==$version"
fi
silent "$tool/bin/kubernetes-validate" --strict --quiet -k 1.30 -k "$version" kubernetes/*.yaml
echo "The Kubernetes manifests are valid."

if ! command -v systemd-analyze >/dev/null; then
  echo "The systemd units were not checked, since systemd-analyze is missing."
  exit
fi
# It insists that the programs are installed.
units=$(mktemp -d)
trap 'rm -r "$units"' EXIT
for unit in systemd/*.service; do
  sed -E 's#^ExecStart=/usr/(local/bin/shardmill|bin/mongos) #ExecStart=/bin/true #' "$unit" >"$units/${unit##*/}"
done
# The path keeps this machine's own units, and their faults, out of it.
SYSTEMD_UNIT_PATH=$units silent systemd-analyze verify --recursive-errors=no "$units"/*
echo "The systemd units are valid."
