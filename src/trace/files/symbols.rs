//! From a return address in a program or library to the name of its function.

use crate::sys::files;
use crate::trace::Frame;
use itertools::Itertools;
use object::{Object, ObjectSymbol, ReadCache, SymbolKind};
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Sorted by address.
type Functions = Vec<(Range<u64>, String)>;

/// The functions of each file, which is read once.
#[derive(Default)]
pub struct Symbols(HashMap<String, Functions>);

impl Symbols {
    /// `module` is empty for code that the process made at run time. That has no frame unless the process named it.
    pub fn frame(&mut self, pid: u32, module: &str, return_address: u64) -> Option<Frame> {
        let file = match module {
            "" => format!("/tmp/perf-{pid}.map"),
            module => module.into(),
        };
        let library = files::name(file.as_ref());
        let functions = self.0.entry(file).or_insert_with_key(|file| {
            // The program chose this name, and opening a pipe would wait for ever.
            let path = Some(Path::new(file)).filter(|path| path.is_file());
            let read = |path| {
                if module.is_empty() {
                    perf_map(path)
                } else {
                    functions_of(path, true)
                }
            };
            path.and_then(read).unwrap_or_default()
        });
        // The return address itself may already be in the next function.
        let address = return_address.saturating_sub(1);
        let before = &functions[..functions.partition_point(|(range, _)| range.start <= address)];
        let name = before.last().filter(|(range, _)| range.contains(&address));
        let (function, library) = match name.map(|(_, name)| name.as_str()) {
            None if module.is_empty() => return None,
            None => (format!("{library}+{return_address:#x}"), library),
            // Python's are as in `py::Pool.grow:/app/pool.py`.
            Some(name) => match name
                .strip_prefix("py::")
                .and_then(|rest| rest.split_once(':'))
            {
                Some((function, file)) => (function.replace(';', ","), files::name(file.as_ref())),
                None => (demangled(name), library),
            },
        };
        Some(Frame { function, library })
    }
}

/// Each line has a start and a size in hexadecimal, and a name.
fn perf_map(path: &Path) -> Option<Functions> {
    let function = |line: &str| {
        let [start, size, name] = line.splitn(3, ' ').collect_array()?;
        let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        Some((
            number(start)?..number(start)?.checked_add(number(size)?)?,
            name.to_owned(),
        ))
    };
    let text = files::text(path)?;
    Some(
        text.lines()
            .filter_map(function)
            .sorted_by_key(|(range, _)| range.start)
            .collect(),
    )
}

/// A stripped file names only what it exports. Its debug package, if that is installed, has the rest.
fn functions_of(path: &Path, follow_build_id: bool) -> Option<Functions> {
    let contents = ReadCache::new(std::fs::File::open(path).ok()?);
    let file = object::File::parse(&contents).ok()?;
    let symbols = file.symbols().chain(file.dynamic_symbols());
    let defined = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    let mut functions = defined
        .filter_map(|symbol| {
            let range = symbol.address()..symbol.address().checked_add(symbol.size())?;
            Some((range, symbol.name().ok()?.split('@').next()?.to_owned()))
        })
        .collect_vec();
    if let Ok(Some([first, rest @ ..])) = file.build_id()
        && follow_build_id
    {
        let debug = PathBuf::from(format!(
            "/usr/lib/debug/.build-id/{first:02x}/{:02x}.debug",
            rest.iter().format("")
        ));
        functions.extend(functions_of(&debug, false).unwrap_or_default());
    }
    // Of several names for one function, the shortest is kept: MPI_Send, and not PMPI_Send.
    functions.sort_by_key(|(range, name)| (range.start, name.len()));
    functions.dedup_by_key(|(range, _)| range.start);
    Some(functions)
}

fn demangled(name: &str) -> String {
    let short = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    let of_rust = rustc_demangle::try_demangle(name)
        .ok()
        .map(|name| format!("{name:#}"));
    let of_cpp = || {
        cpp_demangle::Symbol::new(name)
            .ok()?
            .demangle_with_options(&short)
            .ok()
    };
    // A semicolon separates the frames of a stack.
    of_rust
        .or_else(|| name.starts_with("_Z").then(of_cpp)?)
        .unwrap_or(name.into())
        .replace(';', ",")
}

#[test]
fn names_are_demangled() {
    assert_eq!(
        demangled("_ZN8mooncake11RdmaContext8registerEPvm"),
        "mooncake::RdmaContext::register"
    );
    assert_eq!(demangled("_ZN3app4main17h0123456789abcdefE"), "app::main");
    assert_eq!(demangled("f"), "f");
}
