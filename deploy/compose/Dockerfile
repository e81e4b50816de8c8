# Build from the repository's root:  docker build --file deploy/compose/Dockerfile --tag shardmill:local .
ARG DEBIAN_IMAGE=debian:bookworm-slim
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${DEBIAN_IMAGE} AS runtime
RUN useradd --uid 10001 --user-group --home-dir /var/lib/shardmill --shell /usr/sbin/nologin shardmill \
    && install --directory --owner shardmill --group shardmill /var/lib/shardmill
# A number, because Kubernetes cannot tell that a name is not root.
USER 10001:10001
WORKDIR /var/lib/shardmill
EXPOSE 7070 7071
ENTRYPOINT ["shardmill"]

FROM ${RUST_IMAGE} AS source
WORKDIR /src
COPY . .
RUN cargo fetch --locked

FROM source AS build
RUN cargo build --release --locked --offline --package shardmill \
    && mv target/release/shardmill /shardmill && rm -r target

FROM runtime
COPY --from=build /shardmill /usr/local/bin/shardmill
