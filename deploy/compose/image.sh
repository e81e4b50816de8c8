#!/usr/bin/env bash
# Builds Shardmill's image from source, or around the Linux binary that SHARDMILL_BINARY names.
# DEBIAN_IMAGE and RUST_IMAGE choose other base images.
# Usage: image.sh TAG
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tag=${1:?usage: image.sh TAG}

if [[ -n ${SHARDMILL_BINARY:-} && ! -f $SHARDMILL_BINARY ]]; then
  echo "SHARDMILL_BINARY names no file: $SHARDMILL_BINARY" >&2
  exit 2
fi
debian=${DEBIAN_IMAGE:-$("$here/base-image.sh" debian:bookworm-slim)}
build=(docker build --force-rm --build-arg "DEBIAN_IMAGE=$debian" --tag "$tag")

if [[ -z ${SHARDMILL_BINARY:-} ]]; then
  rust=${RUST_IMAGE:-$("$here/base-image.sh" rust:1.95-bookworm)}
  echo "Building $tag from source, with $rust and $debian"
  exec "${build[@]}" --build-arg "RUST_IMAGE=$rust" --file "$here/Dockerfile" "$here/../.."
fi

echo "Building $tag from $SHARDMILL_BINARY, with $debian"
context=$(mktemp -d)
trap 'rm -r "$context"' EXIT
install -m 755 "$SHARDMILL_BINARY" "$context/shardmill"
# This cannot be one more stage of the Dockerfile, because the classic builder runs even the stages that go unused.
{ sed '/ AS source$/,$d' "$here/Dockerfile" && echo 'COPY shardmill /usr/local/bin/'; } >"$context/Dockerfile"
"${build[@]}" --quiet "$context" >/dev/null
if ! docker run --rm "$tag" --version; then
  echo "$SHARDMILL_BINARY does not run on $debian; unset SHARDMILL_BINARY, or set DEBIAN_IMAGE to a newer one" >&2
  exit 1
fi
