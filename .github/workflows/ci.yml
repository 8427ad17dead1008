name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      - run: rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  deploy-files:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - run: shellcheck deploy/release.sh tests/scripts/*.sh
      - run: docker compose --file deploy/compose/compose.yaml --profile observability config --quiet
      - run: helm lint --strict deploy/helm/tokenstorm --set-file profile=examples/soak.toml
