//! A shared mapping of a new file, in whatever pages its file system gives.

use crate::memory::pooled::PooledPages;
use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Reach, Source, Supply};
use crate::memory::{Headroom, Options};
use crate::model::{Context, Environment, Error, Result, units};
use crate::sys::mounts::FileSystem;
use crate::sys::pages;
use std::fs::File;
use std::path::{Path, PathBuf};

const USUAL_FOLDER: &str = "/dev/shm";
const POOLED: &str = "hugetlbfs";

pub struct Files;

fn folder(options: &Options) -> &Path {
    Path::new(options.path.as_deref().unwrap_or(USUAL_FOLDER))
}

impl Source for Files {
    fn name(&self) -> &'static str {
        "file"
    }

    fn help(&self) -> &'static str {
        "A shared mapping of a new file under --path, pinned"
    }

    fn calls(&self) -> &'static [&'static str] {
        &[
            "fd = open(folder, O_TMPFILE | O_RDWR, 0600); ftruncate(fd, size);",
            "p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);",
        ]
    }

    /// In the default folder, this is the same as `shm`.
    fn is_alternative(&self, options: &Options) -> bool {
        options.path.is_some()
    }

    fn takes_fixed_layout(&self) -> bool {
        true
    }

    fn reach(&self) -> Reach {
        Reach::Shared
    }

    fn backings(&self, options: &Options) -> Result<Vec<Box<dyn Backing>>> {
        match NamelessFile::new(folder(options)) {
            Ok(file) => Ok(vec![Box::new(file)]),
            Err(error) if options.path.is_none() => {
                Err(Error::unsupported(error.one_line()).hint("name another folder with --path"))
            }
            Err(error) => Err(error.hint("--path needs a folder in which this user may write")),
        }
    }

    fn why_refused(&self, length: u64, options: &Options) -> Option<Error> {
        let file = NamelessFile::new(folder(options)).ok()?;
        (file.system.free_bytes() == Some(0))
            .then(|| file.explain(Error::new(format!("{} is full", file.place())), length))
    }

    fn option(&self) -> Option<&'static str> {
        Some("--path")
    }

    fn flag(&self, options: &Options) -> Option<String> {
        options.path.as_ref().map(|path| format!("--path {path}"))
    }

    fn record(&self, options: &Options, record: &mut Environment) {
        record.set_option("path", folder(options).display());
        record.set_or_empty("file_system", FileSystem::of(folder(options)).ok());
    }
}

/// A file without a name, so that nothing is left of it however the process ends.
struct NamelessFile {
    file: File,
    folder: PathBuf,
    system: FileSystem,
    /// The pool behind the file, if it is on hugetlbfs.
    pool: Option<PooledPages>,
}

impl NamelessFile {
    fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).tried_on("make a file in", folder)?;
        let system = FileSystem::of(folder)?;
        let pool = (system.kind == POOLED).then_some(PooledPages {
            file: None,
            page_size: system.block_size,
            is_fallback: false,
        });
        Ok(Self {
            file,
            folder: folder.into(),
            system,
            pool,
        })
    }

    fn place(&self) -> String {
        format!("{} ({})", self.folder.display(), self.system)
    }

    fn how_to_make_room(&self) -> &'static str {
        match &*self.system.kind {
            "tmpfs" => {
                "enlarge it (--shm-size under Docker, mount -o remount,size=...), or choose another --path or smaller sizes"
            }
            _ => "make room there, or choose another --path or smaller sizes",
        }
    }
}

impl Backing for NamelessFile {
    fn page_size(&self) -> u64 {
        self.pool
            .as_ref()
            .map_or(pages::page_size(), |pool| pool.page_size)
    }

    /// Other file systems choose the size of their pages as they go.
    fn has_base_pages(&self) -> bool {
        self.system.kind == "tmpfs" && self.system.paging_options.is_empty()
    }

    fn file(&self) -> Option<&File> {
        Some(&self.file)
    }

    fn supply(&self) -> Option<Supply> {
        let own = self.system.free_bytes().map(|free_bytes| Supply {
            name: "the file system",
            free_bytes,
            is_reserved: self.pool.is_some(),
        });
        let pool = self.pool.as_ref().and_then(Backing::supply);
        own.into_iter()
            .chain(pool)
            .min_by_key(|supply| supply.free_bytes)
    }

    fn admit(&self, bytes: u64) -> Result<()> {
        if let Some(free) = self.system.free_bytes().filter(|&free| free < bytes) {
            return Err(Error::new(format!(
                "{} more does not fit in {}",
                units::rough_size(bytes),
                self.place()
            ))
            .hint(format!("{} is free there", units::rough_size(free)))
            .hint(self.how_to_make_room()));
        }
        match &self.pool {
            Some(pool) => pool.admit(bytes),
            None => Headroom::now().check(bytes),
        }
    }

    fn explain(&self, error: Error, length: u64) -> Error {
        match &self.pool {
            Some(pool) => pool.explain(error, length),
            None if self.system.free_bytes() == Some(0) => error.hint(self.how_to_make_room()),
            None => error.hint(format!(
                "{} may not allow shared mappings; or check ulimit -v",
                self.place()
            )),
        }
    }

    fn explain_shortfall(&self, error: Error) -> Error {
        error
            .hint(format!("{} is full, or over a quota", self.place()))
            .hint(self.how_to_make_room())
    }

    fn prove(&self, found: &Residency) -> Result<()> {
        found.require_shared()?;
        self.pool.iter().try_for_each(|pool| pool.prove(found))
    }

    fn remark(&self) -> Option<String> {
        Some(format!("on {}", self.system))
    }
}
