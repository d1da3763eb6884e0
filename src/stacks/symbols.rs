//! From a return address in a program or library to the name of its function.

use super::Frame;
use crate::sys::files;
use itertools::Itertools;
use object::{Object as _, ObjectSymbol, ReadCache, SymbolKind};
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

/// The functions of one file, sorted by address.
#[derive(Default)]
pub struct Functions(Vec<(Range<u64>, String)>);

/// The functions of each file, which is read once.
#[derive(Default)]
pub struct Symbols(HashMap<String, Functions>);

impl Symbols {
    /// Names a return address. `module` is empty for code that the process generated at run time, which gets a frame
    /// only if the process's perf map names it.
    pub fn frame(&mut self, pid: u32, module: &str, return_address: u64) -> Option<Frame> {
        if module.is_empty() {
            let name = format!("perf-{pid}.map");
            let known = self.0.entry(format!("/tmp/{name}"));
            return known
                .or_insert_with_key(|path| Functions::of_perf_map(path.as_ref()))
                .named_frame(&name, return_address);
        }
        let known = self.0.entry(module.into());
        let functions = known
            .or_insert_with(|| read(module.as_ref(), Functions::of_object).unwrap_or_default());
        Some(functions.frame(&files::name(module.as_ref()), return_address))
    }
}

type Object<'a> = object::File<'a, &'a ReadCache<File>>;

fn read<T>(path: &Path, take: impl FnOnce(&Object) -> T) -> Option<T> {
    // The traced program chose this path, and opening a pipe would block for ever.
    let contents = ReadCache::new(path.is_file().then(|| File::open(path))?.ok()?);
    Some(take(&object::File::parse(&contents).ok()?))
}

fn defined_in(file: &Object) -> Vec<(Range<u64>, String)> {
    let symbols = file.symbols().chain(file.dynamic_symbols());
    let defined = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    defined
        .filter_map(|symbol| {
            let range = symbol.address()..symbol.address().checked_add(symbol.size())?;
            Some((range, symbol.name().ok()?.split('@').next()?.to_owned()))
        })
        .collect()
}

impl Functions {
    /// A stripped file names only what it exports. Its debug package, if that is installed, has the rest.
    pub fn of_object(file: &Object) -> Self {
        let mut functions = defined_in(file);
        if let Ok(Some([first, rest @ ..])) = file.build_id() {
            let debug = format!(
                "/usr/lib/debug/.build-id/{first:02x}/{:02x}.debug",
                rest.iter().format("")
            );
            functions.extend(read(debug.as_ref(), defined_in).unwrap_or_default());
        }
        // Of several names for one function, the shortest is kept: MPI_Send, and not PMPI_Send.
        functions.sort_by_key(|(range, name)| (range.start, name.len()));
        functions.dedup_by_key(|(range, _)| range.start);
        Self(functions)
    }

    /// Each line has a start and a size in hexadecimal, and a name.
    pub fn of_perf_map(path: &Path) -> Self {
        let function = |line: &str| {
            let [start, size, name] = line.splitn(3, ' ').collect_array()?;
            let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
            Some((
                number(start)?..number(start)?.checked_add(number(size)?)?,
                name.to_owned(),
            ))
        };
        let is_plain = path.symlink_metadata().is_ok_and(|it| it.is_file());
        let text = is_plain
            .then(|| files::text(path))
            .flatten()
            .unwrap_or_default();
        Self(
            text.lines()
                .filter_map(function)
                .sorted_by_key(|(range, _)| range.start)
                .collect(),
        )
    }

    pub fn frame(&self, library: &str, return_address: u64) -> Frame {
        self.named_frame(library, return_address)
            .unwrap_or_else(|| Frame {
                function: format!("{library}+{return_address:#x}"),
                library: library.into(),
            })
    }

    pub fn named_frame(&self, library: &str, return_address: u64) -> Option<Frame> {
        // The return address itself may already be in the next function.
        let address = return_address.saturating_sub(1);
        let before = &self.0[..self.0.partition_point(|(range, _)| range.start <= address)];
        let (_, name) = before
            .last()
            .filter(|(range, _)| range.contains(&address))?;
        // Python's names look like `py::Pool.grow:/app/pool.py`.
        let (function, library) = match name
            .strip_prefix("py::")
            .and_then(|rest| rest.split_once(':'))
        {
            Some((function, file)) => (function.replace(';', ","), files::name(file.as_ref())),
            None => (demangled(name), library.into()),
        };
        Some(Frame { function, library })
    }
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
    // A name must have no semicolon, because that separates the frames of a stack.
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
