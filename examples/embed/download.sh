#!/usr/bin/env bash
# Fetches all-MiniLM-L6-v2 (90 MB) and its tokenizer from Hugging Face, unless they are here.
set -euo pipefail

cd "$(dirname "$0")"
mkdir -p model
for file in onnx/model.onnx tokenizer.json; do
    name=model/${file##*/}
    [[ -f $name ]] && continue
    curl --fail --silent --show-error --location -o "$name.part" "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/$file"
    mv "$name.part" "$name"
done
