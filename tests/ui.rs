//! Each file in `ui/` makes one mistake, and its `.stderr` holds the one error that it gets.
//!
//! `TRYBUILD=overwrite cargo test --test ui` rewrites the `.stderr` files. The cases declare their
//! own kernels, so that the messages are the same with any features.

use std::fs;

#[test]
fn each_mistake_gets_one_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");

    for entry in fs::read_dir("tests/ui").unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(path.with_extension("stderr")).unwrap();
            let is_report = |line: &&str| line.starts_with("error") || line.starts_with("warning");
            assert_eq!(text.lines().filter(is_report).count(), 1, "{}", path.display());
        }
    }
}
