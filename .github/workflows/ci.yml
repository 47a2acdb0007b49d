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
