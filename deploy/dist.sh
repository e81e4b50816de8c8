#!/usr/bin/env bash
# Packs a binary for this machine into a tarball laid out like /usr/local, and prints the tarball's path.
# Usage: dist.sh BINARY
set -euo pipefail
binary=$(realpath "${1:?usage: dist.sh BINARY}")
cd "$(dirname "$0")/.."
umask 022

version=$("$binary" --version)
name=shardmill-${version##* }-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
root=$work/$name

mkdir -p target/dist "$root"/{bin,lib/systemd/system} \
  "$root"/share/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/shardmill}
install -m 755 "$binary" "$root/bin/shardmill"
"$binary" completions bash >"$root/share/bash-completion/completions/shardmill"
"$binary" completions zsh >"$root/share/zsh/site-functions/_shardmill"
"$binary" completions fish >"$root/share/fish/vendor_completions.d/shardmill.fish"
install -m 644 deploy/systemd/*.service "$root/lib/systemd/system"
install -m 644 LICENSE deploy/systemd/{shardmill.env,proxy.env,mongos.conf,file-root.conf} examples/wordcount/{wordcount.js,lines.json} \
  "$root/share/doc/shardmill"

tar -czf "target/dist/$name.tar.gz" --owner=0 --group=0 --numeric-owner -C "$work" "$name"
echo "$PWD/target/dist/$name.tar.gz"
