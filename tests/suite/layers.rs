//! Each layer of the runtime uses only those below it.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 10] =
    ["types", "simd", "codec", "math", "tile", "read", "dot", "plan", "exec", "api"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The layers that some code names.
fn used(code: &str) -> Vec<usize> {
    // A macro's `$crate::` is a path for where it expands, and the root has all exported macros.
    let code = code.replace("$crate::", "");
    let paths = code.split("crate::").skip(1).filter(|path| !path.starts_with("__"));
    let first_word =
        |path: &'_ str| path.split(|c: char| !c.is_alphanumeric()).next().unwrap().to_owned();
    // The root only re-exports, so a name from there counts as the top layer.
    paths
        .map(|path| {
            LAYERS.iter().position(|layer| *layer == first_word(path)).unwrap_or(LAYERS.len() - 1)
        })
        .collect()
}

#[test]
fn no_layer_uses_one_above_it() {
    assert_eq!(used("use crate::exec::Call; crate::Error"), [8, 9]);
    // These two are one layer: a codec converts to a working type, which is a codec itself.
    let level = |layer: usize| if LAYERS[layer] == "math" { layer - 1 } else { layer };
    for (own, layer) in LAYERS.iter().enumerate() {
        for path in sources(&Path::new("kernel-runtime/src").join(layer)) {
            let text = fs::read_to_string(&path).unwrap();
            let code: String = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
            let above = used(&code).into_iter().find(|&other| level(other) > level(own));
            assert_eq!(above.map(|other| LAYERS[other]), None, "{}", path.display());
        }
    }
}
