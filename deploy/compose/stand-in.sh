#!/usr/bin/env bash
# Builds a substitute for an official image, unless it is there, and prints its name.
# It is for engines that reach no registry, and needs Linux and root.
# Usage: stand-in.sh debian|mongo|rust
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
kind=${1:-}
image=shardmill-stand-in:$kind

build_debian() {
  if ((EUID != 0)); then
    echo "debootstrap needs root; run: sudo $here/stand-in.sh debian" >&2
    exit 1
  fi
  if ! command -v debootstrap >/dev/null; then
    echo "Installing debootstrap"
    apt-get update -qq
    apt-get install -qq --yes debootstrap >/dev/null
  fi
  debootstrap --variant=minbase bookworm "$work/root" >"$work/log" || { tail "$work/log" && exit 1; }
  tar --create --directory "$work/root" --exclude '*.deb' --exclude './var/lib/apt/lists/*_*' . |
    docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - "$image"
}

# Copies programs of a conda package, and the libraries that they load from it, to a folder of the context.
copy_programs() {
  local package=$1 folder=$work/$2 bin program
  shift 2
  bin=$("$here/../conda-tool.sh" "$package") || { echo "$package needs micromamba, mamba or conda" && exit 1; }
  mkdir -p "$folder"/{bin,lib}
  for program; do
    cp "$bin/$program" "$folder/bin"
    ldd "$bin/$program" | awk '$3 ~ "/bin/../lib/" { sub(/.* => /, ""); sub(/ \(0x.*/, ""); print }' |
      xargs -I{} cp {} "$folder/lib"
  done
}

# conda-forge has no mongosh. Its predecessor, which came with MongoDB 4.2, answers to that name here.
build_mongo() {
  copy_programs mongodb=8.0 server mongod mongos
  copy_programs mongodb=4.2 shell mongo
  build_on_debian <<'DOCKERFILE'
COPY . /opt/
RUN useradd --uid 999 --user-group --home-dir /data/db mongodb \
    && install --directory --owner mongodb --group mongodb /data/db \
    && ln -s /opt/server/bin/* /usr/local/bin && ln -s /opt/shell/bin/mongo /usr/local/bin/mongosh \
    && mongod --version && mongosh --version
VOLUME /data/db
DOCKERFILE
}

# This machine's toolchain, and the authorities that it trusts, so that cargo reaches crates as it does here.
build_rust() {
  cp -r "$(rustc --print sysroot)"/{bin,lib} /etc/ssl/certs/ca-certificates.crt "$work"
  build_on_debian <<'DOCKERFILE'
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential
COPY bin /usr/local/bin/
COPY lib /usr/local/lib/
COPY ca-certificates.crt /etc/ssl/certs/
RUN cargo --version && rustc --version
DOCKERFILE
}

build_on_debian() {
  local base
  base=$("$here/stand-in.sh" debian </dev/null)
  chmod -R a+rX "$work"/*
  { echo "FROM $base" && cat; } | docker build --quiet --force-rm --tag "$image" --file - "$work"
}

if [[ ! $kind =~ ^(debian|mongo|rust)$ ]]; then
  echo "usage: $0 debian|mongo|rust" >&2
  exit 2
fi
if ! docker image inspect "$image" >/dev/null 2>&1; then
  echo "Building $image" >&2
  work=$(mktemp -d)
  trap 'rm -rf --one-file-system "$work"' EXIT
  "build_$kind" >&2
fi
echo "$image"
