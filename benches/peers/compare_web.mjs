// Times `classify` in WebAssembly beside onnxruntime-web, on one thread. README.md has the set-up.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";

const ROUNDS = 3;
const RUNS = 30;
const BUILDS = { "relaxed SIMD": "+simd128,+relaxed-simd", "plain SIMD": "+simd128" };

const [folder, weights] = process.argv.slice(2).map((path) => resolve(path));
if (!weights) {
  console.error("usage: node benches/peers/compare_web.mjs FOLDER_OF_ONNX_FILES WEIGHTS");
  process.exit(2);
}
const ort = createRequire(resolve("target/web/index.js"))("onnxruntime-web");
ort.env.wasm.numThreads = 1;

const input = join(folder, "image.f32");
const numbers = (path) => new Float32Array(new Uint8Array(readFileSync(path)).buffer);
const image = new ort.Tensor("float32", numbers(input), [1, 3, 224, 224]);

/** Milliseconds for one image, and the logits. */
function ours(features, flags) {
  const logits = join(folder, "web-logits.f32");
  const cargo = ["run", "-q", "--release", "--manifest-path", "examples/models/Cargo.toml", "--bin", "classify", "--"];
  const env = { ...process.env, WASM_FEATURES: features, CARGO_TARGET_DIR: resolve("target/web", features) };
  const answer = execFileSync(".ci/wasm.sh", [...cargo, weights, "--input", input, "--logits", logits, "--time", ...flags], { env });
  return [1000 / JSON.parse(answer).images, numbers(logits)];
}

async function theirs(session) {
  let [best, logits] = [Infinity];
  for (let run = 0; run < RUNS; run++) {
    const start = performance.now();
    [logits] = Object.values(await session.run({ image }));
    best = Math.min(best, performance.now() - start);
  }
  return [best, logits.data];
}

const likeliest = (logits) => logits.indexOf(Math.max(...logits));

console.log("| Model | Build | Ours, ms | onnxruntime-web, ms | Speed-up |\n| --- | --- | ---: | ---: | ---: |");
for (const [model, flags] of [["f32", []], ["int8", ["--int8"]]]) {
  const session = await ort.InferenceSession.create(readFileSync(join(folder, `resnet18_${model}.onnx`)));
  for (const [build, features] of Object.entries(BUILDS)) {
    let [mine, peers] = [Infinity, Infinity];
    for (let round = 0; round < ROUNDS; round++) {
      const [[own, logits], [other, expected]] = [ours(features, flags), await theirs(session)];
      if (likeliest(logits) !== likeliest(expected)) throw new Error(`the two disagree on the class, in ${model}`);
      [mine, peers] = [Math.min(mine, own), Math.min(peers, other)];
    }
    console.log(`| ${model} | ${build} | ${mine.toFixed(0)} | ${peers.toFixed(0)} | ${(peers / mine).toFixed(2)} |`);
  }
}
