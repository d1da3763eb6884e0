//! From a copy of a program's stack to its callers, with the tables in the files that it has mapped.

use super::symbols::Functions;
use super::{Frame, Syscall};
use crate::sys::files;
use crate::sys::process::Process;
use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    UnwindRegsNative, Unwinder, UnwinderNative,
};
use object::{Object, ObjectSection, ReadCache};
use procfs::process::{MMPermissions, MMapPath};
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

const MOST_FRAMES: usize = 72;

/// A file's code in a process's memory.
pub struct Mapping {
    range: Range<u64>,
    offset: u64,
    /// The path in the process's own mount namespace.
    path: PathBuf,
    inode: u64,
}

/// The unwind tables and the symbols of a program or a library.
struct Tables {
    /// The address that the file's symbols would give to its first byte.
    base: u64,
    sections: ExplicitModuleSectionInfo<Rc<[u8]>>,
    functions: Functions,
}

struct Loaded {
    tables: Rc<Tables>,
    /// What the loader added to the file's addresses.
    bias: u64,
    unwinder: UnwinderNative<Rc<[u8]>, MayAllocateDuringUnwind>,
}

/// A mapping's file is read when a stack first passes through it.
type Lazy = (Mapping, OnceCell<Option<Loaded>>);

/// The code of one process, by address. A fork shares what has been read.
#[derive(Clone, Default)]
pub struct Code(BTreeMap<u64, Rc<Lazy>>);

/// The caches that all processes share.
#[derive(Default)]
pub struct Unwinding {
    /// The tables of each file, by its device, inode and time of change.
    files: HashMap<(u64, u64, i64, i64), Weak<Tables>>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl Mapping {
    pub fn new(range: Range<u64>, offset: u64, path: PathBuf, inode: u64) -> Self {
        Self {
            range,
            offset,
            path,
            inode,
        }
    }

    fn library(&self) -> String {
        files::name(&self.path)
            .trim_end_matches(" (deleted)")
            .into()
    }

    /// Finds the mapped file from mrbench's mount namespace. `pids` are the process and its parent, whose root is used once the process has ended.
    fn file(&self, pids: [u32; 2]) -> Option<PathBuf> {
        let Range { start, end } = self.range;
        let exact = PathBuf::from(format!("/proc/{}/map_files/{start:x}-{end:x}", pids[0]));
        let roots = pids.map(|pid| format!("/proc/{pid}/root"));
        let named = roots.iter().map(Path::new).chain([Path::new("/")]);
        let named = named.filter_map(|root| Some(root.join(self.path.strip_prefix("/").ok()?)));
        // The watched program chose these paths, and opening a pipe would block for ever.
        let is_it = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| {
                it.is_file()
                    && (it.ino() == self.inode
                        || path.read_link().is_ok_and(|name| name == self.path))
            })
        };
        [exact].into_iter().chain(named).find(is_it)
    }
}

impl Tables {
    fn read(file: std::fs::File) -> Option<Self> {
        let contents = ReadCache::new(file);
        let file = object::File::parse(&contents).ok()?;
        let range = |name| {
            file.section_by_name(name)
                .map(|it| it.address()..it.address().saturating_add(it.size()))
        };
        let data = |name| Some(file.section_by_name(name)?.data().ok()?.into());
        let text = file.section_by_name(".text")?;
        Some(Self {
            base: text.address().wrapping_sub(text.file_range()?.0),
            sections: ExplicitModuleSectionInfo {
                text_svma: range(".text"),
                got_svma: range(".got"),
                eh_frame_svma: range(".eh_frame"),
                eh_frame: data(".eh_frame"),
                eh_frame_hdr_svma: range(".eh_frame_hdr"),
                eh_frame_hdr: data(".eh_frame_hdr"),
                ..Default::default()
            },
            functions: Functions::of_object(&file),
        })
    }
}

impl Unwinding {
    fn load(&mut self, mapping: &Mapping, pids: [u32; 2]) -> Option<Loaded> {
        let file = std::fs::File::open(mapping.file(pids)?).ok()?;
        let key = file
            .metadata()
            .map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec()))
            .ok()?;
        self.files.retain(|_, tables| tables.strong_count() > 0);
        let known = self.files.get(&key).and_then(Weak::upgrade);
        let tables = known.or_else(|| Tables::read(file).map(Rc::new))?;
        self.files.insert(key, Rc::downgrade(&tables));
        let bias = mapping
            .range
            .start
            .wrapping_sub(mapping.offset)
            .wrapping_sub(tables.base);
        let mut unwinder = UnwinderNative::new();
        unwinder.add_module(Module::new(
            String::new(),
            mapping.range.clone(),
            bias,
            tables.sections.clone(),
        ));
        Some(Loaded {
            tables,
            bias,
            unwinder,
        })
    }
}

impl Code {
    pub fn read(pid: u32) -> Option<Self> {
        let mut code = Self::default();
        for area in Process::with_id(pid)
            .areas(false)
            .filter(|it| !it.is_empty())?
        {
            if let (MMapPath::Path(path), true) =
                (area.pathname, area.perms.contains(MMPermissions::EXECUTE))
            {
                code.add(Mapping::new(
                    area.address.0..area.address.1,
                    area.offset,
                    path,
                    area.inode,
                ));
            }
        }
        Some(code)
    }

    /// Adds a mapping, and returns whether it replaced other code.
    pub fn add(&mut self, mapping: Mapping) -> bool {
        let is_of_a_file = mapping.inode != 0;
        let is_covered = |own: &Mapping| {
            own.range.start < mapping.range.end && mapping.range.start < own.range.end
        };
        // A library that hooks functions changes the rights of their pages, and the kernel then reports those again.
        if self.0.values().any(|it| {
            is_covered(&it.0)
                && it.0.inode == mapping.inode
                && it.0.range.start.wrapping_sub(it.0.offset)
                    == mapping.range.start.wrapping_sub(mapping.offset)
        }) {
            return false;
        }
        let count = self.0.len();
        self.0.retain(|_, it| !is_covered(&it.0));
        let has_replaced = self.0.len() < count;
        if is_of_a_file {
            self.0
                .insert(mapping.range.start, Rc::new((mapping, OnceCell::new())));
        }
        has_replaced
    }

    pub fn has_library(&self, starts: &[&str]) -> bool {
        let mut names = self.0.values().map(|it| it.0.library());
        names.any(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    fn at(&self, address: u64) -> Option<&Lazy> {
        let (_, found) = self.0.range(..=address).next_back()?;
        found.0.range.contains(&address).then_some(found)
    }

    /// The return addresses, innermost first. They end where the copy does, or at code that has no file.
    pub fn unwind(&self, syscall: &Syscall, pids: [u32; 2], shared: &mut Unwinding) -> Vec<u64> {
        #[cfg(target_arch = "x86_64")]
        let mut registers = UnwindRegsNative::new(syscall.lr, syscall.sp, syscall.fp);
        #[cfg(not(target_arch = "x86_64"))]
        let mut registers = UnwindRegsNative::new_with_ptr_auth_mask(
            framehop::aarch64::PtrAuthMask(u64::MAX >> 16),
            syscall.lr,
            syscall.sp,
            syscall.fp,
        );
        let first = Some(FrameAddress::from_instruction_pointer(syscall.ip))
            .filter(|_| !syscall.stack.is_empty());
        let frames = std::iter::successors(first, |&frame| {
            let (mapping, loaded) = self.at(frame.address_for_lookup())?;
            let loaded = loaded.get_or_init(|| shared.load(mapping, pids)).as_ref()?;
            let mut read = |address| syscall.word(address).ok_or(());
            let caller =
                loaded
                    .unwinder
                    .unwind_frame(frame, &mut registers, &mut shared.cache, &mut read);
            FrameAddress::from_return_address(caller.ok()??)
        });
        frames
            .take(MOST_FRAMES)
            .map(FrameAddress::address)
            .collect()
    }

    /// Names the addresses, outermost first. Code that the process generated at run time gets a frame only if its perf map names it.
    pub fn frames(&self, addresses: &[u64], pid: u32) -> Vec<Frame> {
        let frame = |&address: &u64| match self.at(address.saturating_sub(1)) {
            Some((mapping, loaded)) => Some(match loaded.get().and_then(Option::as_ref) {
                Some(it) => it
                    .tables
                    .functions
                    .frame(&mapping.library(), address.wrapping_sub(it.bias)),
                None => Functions::default().frame(
                    &mapping.library(),
                    address - mapping.range.start + mapping.offset,
                ),
            }),
            None => {
                let own_pid = *Process::with_id(pid).status()?.nspid?.last()?;
                let name = format!("perf-{own_pid}.map");
                Functions::of_perf_map(format!("/proc/{pid}/root/tmp/{name}").as_ref())
                    .named_frame(&name, address)
            }
        };
        addresses.iter().rev().filter_map(frame).collect()
    }
}
