FROM rust:1.100-slim-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /usr/local

FROM debian:trixie-slim
# Redis is for the built-in store, the certificates for TLS, and curl for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl redis-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 stocklock \
    && install -d -o stocklock /data
COPY --from=build /usr/local/bin/stocklock /usr/local/bin/
USER 10001
WORKDIR /data
VOLUME /data
# On this address it will not start without tokens or STOCKLOCK_ALLOW_ANONYMOUS.
ENV STOCKLOCK_LISTEN=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=5s CMD ["curl", "-fsS", "http://127.0.0.1:8080/readyz"]
ENTRYPOINT ["stocklock"]
CMD ["serve"]
