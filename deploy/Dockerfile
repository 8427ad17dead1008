# From the repository's root: docker build -f deploy/Dockerfile -t tokenstorm:0.1.0 .
# To pack a binary that is already built, copy it to dist/tokenstorm and add
# --build-arg BINARY=dist/tokenstorm. No Rust image is pulled then.
ARG RUNTIME_IMAGE=debian:bookworm-slim
ARG BINARY=
ARG BUILD_IMAGE=${BINARY:+$RUNTIME_IMAGE}

FROM ${BUILD_IMAGE:-rust:1.95-bookworm} AS build
ARG BINARY
WORKDIR /src
COPY . .
RUN if [ -z "$BINARY" ]; then cargo build --release --locked --bin tokenstorm; fi \
    && install -m 755 "${BINARY:-target/release/tokenstorm}" /tokenstorm

FROM ${RUNTIME_IMAGE}
RUN if [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends ca-certificates \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && install -d -o 65532 -g 65532 /runs /keys
COPY --from=build /tokenstorm /usr/local/bin/tokenstorm
USER 65532:65532
ENV HOME=/tmp
WORKDIR /runs
ENTRYPOINT ["/usr/local/bin/tokenstorm"]
CMD ["--help"]
