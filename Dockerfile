# One static program and the root certificates. See docs/deployment.md.
ARG BUILD_IMAGE=rust:1.95-bookworm
# For child servers, name an image that has what they need, such as node:24-slim.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY config config
COPY src src
COPY tests/fuzz tests/fuzz
# With --target, the flag does not reach the macros that run during the build.
RUN target=$(rustc --print host-tuple) \
  && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --no-default-features --target "$target" \
  && cp "target/$target/release/keystile" /keystile

FROM ${RUNTIME_IMAGE}
COPY --from=build /keystile /usr/local/bin/keystile
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
USER 65532:65532
ENV KEYSTILE_CONFIG=/etc/keystile/keystile.toml
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["/usr/local/bin/keystile", "health"]
ENTRYPOINT ["/usr/local/bin/keystile"]
CMD ["serve", "--watch"]
