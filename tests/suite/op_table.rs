//! Keeps the table of `docs/ops.md` equal to the library. `UPDATE_DOCS=1` rewrites it.

use kernelsmith::{Kernel, ops};
use std::{env, fs};

const HEADER: &str = "| Op | Feature | Variants | Signature |\n| --- | --- | ---: | --- |\n";

/// The feature of the file that lists the op's constant.
fn family(kernel: Kernel) -> String {
    let constant = kernel.name().to_uppercase();
    let mut files = fs::read_dir("specs").unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| {
        let text = fs::read_to_string(path).unwrap();
        let list = text.split_once("const KERNELS").and_then(|(_, rest)| rest.split_once(';'));
        list.is_some_and(|(list, _)| {
            // A list that a macro fills has its names further on.
            let list = if list.contains('$') { &text } else { list };
            list.split(['[', ']', ',', ' ', '\n']).any(|name| name == constant)
        })
    });
    let (name, families) =
        (file.unwrap().file_name().unwrap().to_owned(), include_str!("../../specs/ops.rs"));
    let line = families.lines().find(|line| line.ends_with(&format!("{name:?},")));
    line.unwrap().split('"').nth(1).unwrap().into()
}

fn row(kernel: Kernel) -> String {
    let (_, signature) = kernel.signature().split_once('(').unwrap();
    let (name, variants, signature) =
        (kernel.name(), kernel.variants().len(), signature.replace('|', "\\|"));
    format!("| `{name}` | `{}` | {variants} | `({signature}` |\n", family(kernel))
}

#[test]
fn the_op_table_is_current() {
    let page = fs::read_to_string("docs/ops.md").unwrap().replace("\r\n", "\n");
    let (introduction, written) = page.split_once(HEADER).unwrap();
    let rows: String = ops::all().map(row).collect();
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write("docs/ops.md", [introduction, HEADER, &rows].concat()).unwrap();
    } else {
        assert!(written == rows, "docs/ops.md is stale; run this test with UPDATE_DOCS=1");
    }
}
