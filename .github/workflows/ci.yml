name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # Each test makes namespaces and mounts of its own.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      # The checkout belongs to the runner's user, and the container runs as root.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: bash .ci/run

  macos:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # libproc generates its bindings from these headers.
      - run: echo "SDKROOT=$(xcrun --show-sdk-path)" >>"$GITHUB_ENV"
      - run: tests/run
      - run: cargo run -- demo
      - run: cargo run -- doctor --self-test
