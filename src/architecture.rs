//! Tests of the source's own shape, as docs/development.md describes it.

use crate::sys::files;
use crate::{device, memory, workload};
use std::path::{Path, PathBuf};

/// From the bottom up. A module may use only those in earlier entries.
const LAYERS: &[&[&str]] = &[
    &["model"],
    &["sys"],
    &["memory"],
    &["device", "probe", "stacks"],
    &["workload"],
    &["store"],
    &["run"],
    &["analysis"],
    &["render"],
    &["lab", "doctor", "trace", "recheck"],
    &["cli", "harness"],
];

struct SourceFile {
    /// Below `src`.
    path: PathBuf,
    /// Without comments, and without the tests at its end.
    code: String,
}

fn source_files(folder: &Path) -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for entry in files::entries(root.join(folder)) {
        let path = folder.join(files::name(&entry));
        if entry.is_dir() {
            found.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&entry).unwrap();
            let lines = text
                .lines()
                .take_while(|line| !["#[cfg(test)]", "#[test]"].contains(line));
            let code = lines
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect::<Vec<_>>()
                .join("\n");
            found.push(SourceFile { path, code });
        }
    }
    let is_root = |file: &SourceFile| {
        ["lib.rs", "main.rs", "architecture.rs"]
            .map(Path::new)
            .contains(&&*file.path)
    };
    found.retain(|file| !is_root(file));
    found
}

fn layer_of(module: &str) -> usize {
    LAYERS
        .iter()
        .position(|layer| layer.contains(&module))
        .unwrap_or_else(|| panic!("{module} is in no layer"))
}

/// The top-level modules that the code names after `crate::`, alone or in braces.
fn modules_used(code: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let mut depth = 0;
        paths.push(rest);
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => paths.push(&rest[at + 1..]),
                _ => {}
            }
        }
    }
    let first_words = paths
        .iter()
        .filter_map(|path| path.trim_start().split(|c: char| !c.is_alphabetic()).next());
    first_words.filter(|word| !word.is_empty()).collect()
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::{a::{x, y}, b,\n};\nlet z = crate::c::f(1, d);";
    assert_eq!(modules_used(code), ["a", "b", "c"]);
}

#[test]
fn no_import_goes_up_a_layer_or_sideways() {
    let files = source_files(Path::new(""));
    assert!(files.len() > 100);
    for SourceFile { path, code } in files {
        let own = path.with_extension("");
        let own = own.iter().next().unwrap().to_str().unwrap();
        for used in modules_used(&code) {
            assert!(
                used == own || layer_of(used) < layer_of(own),
                "{} uses {used}",
                path.display()
            );
        }
        // `super` must not lead out to the crate's root either.
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        assert!(
            !code.contains(&"super::".repeat(depth)),
            "{} leaves its module by super",
            path.display()
        );
    }
}

#[test]
fn the_parts_of_analysis_form_no_circle() {
    const ORDER: [&str; 8] = [
        "runs", "cost", "explain", "gate", "findings", "cluster", "fleet", "history",
    ];
    let place = |text: &str| ORDER.iter().position(|part| text.starts_with(part));
    for SourceFile { path, code } in source_files(Path::new("analysis")) {
        let Some(own) = place(path.iter().nth(1).unwrap().to_str().unwrap()) else {
            continue;
        };
        for used in code.split("crate::analysis::").skip(1) {
            assert!(
                place(used).is_some_and(|used| used <= own),
                "{} uses {used:.20}",
                path.display()
            );
        }
    }
}

#[test]
fn nothing_is_asked_for_by_name() {
    let workloads = workload::kinds::ALL
        .iter()
        .map(|listing| (listing.declaration.name, "workload/kinds"));
    let memories = memory::ALL
        .iter()
        .map(|source| (source.name(), "memory/kinds"));
    let kinds = device::ALL.iter().flat_map(|backend| backend.kinds());
    let names: Vec<_> = workloads
        .chain(memories)
        .chain(kinds.map(|kind| (kind.name, "device/backends")))
        .collect();
    for SourceFile { path, code } in source_files(Path::new("")) {
        for line in code.lines() {
            // The format has names that go without saying, two columns share a workload's name, and a layout a memory's.
            let is_of_the_format = line.contains("const IMPLIED_")
                || path.starts_with("store/read")
                || path.ends_with("model/layout.rs");
            let is_a_label = ["name: ", "Quantity::new", "_LABEL"]
                .iter()
                .any(|sign| line.contains(sign));
            for (name, home) in &names {
                let named = line.contains(&format!("\"{name}\"")) && !path.starts_with(home);
                assert!(
                    !named || is_of_the_format || is_a_label,
                    "{} names {name}: {line}",
                    path.display()
                );
            }
        }
    }
}
