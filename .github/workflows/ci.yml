name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The AVX-512 emulator is put together from Debian's packages.
    container: rust:1.95-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 24
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup component add clippy rustfmt
      - run: rustup target add wasm32-wasip1 wasm32-unknown-unknown thumbv6m-none-eabi thumbv7em-none-eabihf riscv32imac-unknown-none-elf
      - run: .ci/run

  # The tests on hardware that `.ci/run` can only compile for or emulate.
  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      # The tests of error messages hold the compiler's text, which changes between versions.
      - run: rustup toolchain install 1.95 --profile minimal
      - run: rustup default 1.95
      - run: cargo run --release -p quickstart
      - run: cargo test --workspace --all-features --profile checked
