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
    pub fn frame(&mut self, module: &str, return_address: u64) -> Frame {
        let path = Path::new(module);
        let functions = self
            .0
            .entry(module.into())
            .or_insert_with(|| functions_of(path, true).unwrap_or_default());
        // The return address itself may already be in the next function.
        let address = return_address.saturating_sub(1);
        let before = &functions[..functions.partition_point(|(range, _)| range.start <= address)];
        let library = files::name(path);
        let function = match before.last().filter(|(range, _)| range.contains(&address)) {
            Some((_, name)) => demangled(name),
            None => format!("{library}+{return_address:#x}"),
        };
        Frame { function, library }
    }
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
