#!/usr/bin/env bash
# For a program that runs all-MiniLM-L6-v2: its clean release build beside the rten crate's, its size, and its time
# to the first result and its peak memory beside ONNX Runtime's. PYTHON names a Python that has onnxruntime.
source "$(dirname "$0")/cost_setup.sh"
model=$root/examples/embed/model/model.onnx
"$root/examples/embed/download.sh"

crate minilm "kernelsmith = { path = \"$root\", default-features = false, features = [\"std\"] }
[build-dependencies]
kernelsmith-onnx = { path = \"$root/kernel-onnx\" }"
ln -s "$model" model.onnx
echo 'fn main() { kernelsmith_onnx::Import::new("model.onnx").generate("minilm").unwrap() }' >build.rs
cat >src/main.rs <<'END'
mod minilm { include!(concat!(env!("OUT_DIR"), "/minilm.rs")); }

fn main() {
    let (start, ones) = (std::time::Instant::now(), kernelsmith::View::new(&[1_i64; 128], &[1, 128]).unwrap());
    let model = minilm::Model::new().unwrap();
    model.session().run(ones, ones, ones).unwrap();
    let (elapsed, status) = (start.elapsed(), std::fs::read_to_string("/proc/self/status").unwrap());
    println!("kernelsmith: {elapsed:.0?}, {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}
END
printf 'the program: ' && time cargo build --quiet --release
strip target/release/minilm
echo "stripped, without the weights: $(($(wc -c <target/release/minilm) - $(cat target/release/build/minilm-*/out/minilm.safetensors | wc -c))) bytes"

for _ in 1 2 3; do
    target/release/minilm
    # Python's own start and its memory are left out.
    "${PYTHON:-python3}" - "$model" <<'END'
import re, sys, time, numpy, onnxruntime
peak = lambda: int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
before, start, options = peak(), time.perf_counter(), onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
session.run(None, {port.name: numpy.ones((1, 128), numpy.int64) for port in session.get_inputs()})
print(f"ONNX Runtime: {1000 * (time.perf_counter() - start):.0f}ms, VmHWM: {peak() - before} kB")
END
done
