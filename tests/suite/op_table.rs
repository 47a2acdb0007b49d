//! Keeps the list of ops in `docs/ops.md` equal to the library. `UPDATE_DOCS=1` rewrites it.

use kernelsmith::ops;
use std::{env, fs};

const START: &str = "<!-- The test `op_table` writes all that follows. -->\n";

/// Ops that run the spec of another.
const ARRANGED: [(&str, &str); 4] =
    [("reshape", "copy"), ("permute", "copy"), ("concat", "copy"), ("gather_elements", "gather")];

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap().replace("\r\n", "\n")
}

/// The first paragraph of an op's documentation, if these lines have it.
fn summary(lines: &[&str], op: &str) -> Option<String> {
    let heads =
        [format!("pub fn {op}("), format!("pub fn {op}<"), format!("{op} {}", op.to_uppercase())];
    let is_doc = |line: &&&str| line.trim().starts_with("///");
    let is_head = |i: &usize| {
        heads.iter().any(|head| lines[*i].trim().starts_with(head)) && is_doc(&&lines[i - 1])
    };
    let end = (1..lines.len()).find(is_head)?;
    let docs = &lines[end - lines[..end].iter().rev().take_while(is_doc).count()..end];
    let paragraph = docs.iter().map(|line| line.trim()).take_while(|&line| line != "///");
    Some(paragraph.map(|line| line[1..].replace("[`", "`").replace("`]", "`") + "\n").collect())
}

fn spec(lines: &[&str], op: &str) -> String {
    let Some(first) =
        lines.iter().position(|line| line.trim().starts_with(&format!("pub fn {op}(")))
    else {
        let (_, other) = ARRANGED.iter().find(|own| own.0 == op).unwrap();
        return format!("{op} is {other}, on rearranged views\n");
    };
    let indent = lines[first].len() - lines[first].trim_start().len();
    let is_last = |line: &&str| line.ends_with('}') && !line[indent..].starts_with(' ');
    let last = first + lines[first..].iter().position(is_last).unwrap();
    lines[first..=last].iter().map(|line| line[indent..].replace("pub fn ", "") + "\n").collect()
}

fn family(feature: &str, file: &str) -> (String, usize) {
    let text = read(&format!("specs/{file}"));
    let lines: Vec<_> = text.lines().collect();
    let title = lines[0].trim_start_matches("//! ").split('.').next().unwrap();
    let sets = lines
        .iter()
        .map(|line| line.trim())
        .filter(|line| line.starts_with("type ") && !line.contains("fn("));
    let sets: String = sets.map(|line| format!("{line}\n")).collect();
    let entries =
        ops::all().filter_map(|op| Some(summary(&lines, op.name())? + &spec(&lines, op.name())));
    let entries: Vec<_> = entries.collect();
    let all: Vec<_> = [&sets]
        .into_iter()
        .filter(|sets| !sets.is_empty())
        .chain(&entries)
        .map(String::as_str)
        .collect();
    (
        format!(
            "\n## {title}\n\nFeature `{feature}`, in `specs/{file}`.\n\n```text\n{}```\n",
            all.join("\n")
        ),
        entries.len(),
    )
}

#[test]
fn the_op_table_is_current() {
    let (page, families) = (read("docs/ops.md"), read("specs/ops.rs"));
    let (introduction, written) = page.split_once(START).unwrap();
    let rows = families
        .lines()
        .filter(|line| line.ends_with(".rs\","))
        .map(|line| line.split('"').collect::<Vec<_>>());
    let (sections, counts): (String, Vec<_>) = rows.map(|row| family(row[1], row[3])).unzip();
    assert_eq!(counts.iter().sum::<usize>(), ops::all().count(), "each op needs one doc comment");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write("docs/ops.md", [introduction, START, &sections].concat()).unwrap();
    } else {
        assert!(written == sections, "docs/ops.md is stale; run this test with UPDATE_DOCS=1");
    }
}
