#!/usr/bin/env bash
# Prints the folder of the ONNX models that tests/onnx-models makes, and of their generated source.
set -euo pipefail

cd "$(dirname "$0")/.."
cargo build -p onnx-models -p kernelsmith-onnx --message-format json-render-diagnostics |
    sed -En 's|.*"out_dir":"([^"]*/onnx-models-[^"]*)".*|\1|p'
