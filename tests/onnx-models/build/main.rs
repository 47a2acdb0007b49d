//! Imports graphs that are made here, as a user's build script would, and writes down what they should give.
//!
//! `ONNX_SEED` and `ONNX_GRAPHS` choose other random graphs, and more of them.

#[path = "../../../kernel-onnx/tests/import/builder.rs"]
mod builder;
mod fixed;
mod plain;
mod random;

use kernelsmith_onnx::Import;
use std::path::Path;

fn setting(name: &str, default: u64) -> u64 {
    println!("cargo::rerun-if-env-changed={name}");
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

fn main() -> Result<(), kernelsmith_onnx::Error> {
    let out = std::env::var("OUT_DIR").unwrap();
    let out = Path::new(&out);
    // `generate` would have Cargo watch the files that this script writes, and so run it every time.
    let import = |name: &str, model: &builder::Builder| Import::new(model.write(&out.join(name)));
    for (name, model) in fixed::models() {
        import(name, &model).compile()?.write(out, name)?;
    }
    import("embedder", &fixed::embedder())
        .separate_weights()
        .compile()?
        .write(out, "embedder_without_weights")?;

    import("own_op", &fixed::with_own_op())
        .custom_op("com.example.Runs", fixed::OWN_OP)
        .compile()?
        .write(out, "own_op")?;

    let (first, mut tests) = (setting("ONNX_SEED", 1), String::new());
    for seed in first..first + setting("ONNX_GRAPHS", 8) {
        let (name, graph) = (format!("random_{seed}"), random::graph(seed));
        import(&name, &graph.builder).compile()?.write(out, &name)?;
        std::fs::write(out.join(format!("{name}.runs")), graph.runs()).unwrap();
        graph.write_data_sets(&out.join(&name));
        tests += &format!("random!({name});\n");
    }
    std::fs::write(out.join("random.rs"), tests).unwrap();
    Ok(())
}
