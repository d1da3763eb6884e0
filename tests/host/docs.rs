//! The manual's links.

use crate::common::ROOT;
use std::path::Path;

/// As GitHub names them.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(ROOT);
    let manual = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let others =
        ["README.md", "results/README.md", "tests/released/README.md"].map(|name| root.join(name));
    let (mut links, mut dead) = (0, Vec::new());
    for page in manual.chain(others) {
        let text = std::fs::read_to_string(&page).unwrap();
        let targets = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_anchor = || {
                anchors(&std::fs::read_to_string(&file).unwrap())
                    .iter()
                    .any(|it| it == anchor)
            };
            if !file.exists() || !(anchor.is_empty() || has_anchor()) {
                dead.push(format!("{}: {target}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 50 && dead.is_empty(), "{dead:#?}");
}
