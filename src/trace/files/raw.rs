//! The file that the recorder writes while a program runs. `trace/record/log.c` is the other end.
//!
//! A header is followed by the records of all processes. Each record starts with its size, at a
//! multiple of [`UNIT`]. Room that was taken and never used starts with 0. Numbers are in the
//! host's byte order.

use super::symbols::Symbols;
use crate::model::units::{KIB, MIB};
use crate::model::{Context, Error, Result, Stop};
use crate::sys::files;
use crate::trace::diagnosis;
use crate::trace::{Action, Call, Origin, Trace, TracedProcess};
use itertools::Itertools;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub const SMALLEST_LIMIT: u64 = 512 * KIB;
const VERSION: u64 = 2;
const HEADER_SIZE: u64 = 64 * KIB;
const UNIT: u64 = 16;
/// In version 1 the header, and each process, had chunks of this size. A size of 0 ended a chunk.
const OLD_CHUNK: u64 = 256 * KIB;
const RECORD_SIZES: std::ops::Range<u64> = 80..MIB;
/// The places of the header's fields, in words of 8 bytes.
const LIMIT: usize = 1;
const END: usize = 4;
const STATE: usize = 5;
const PROGRAMS: usize = 6;
const LOST_CALLS: usize = 8;
/// The values of the state.
const REACHED_LIMIT: u64 = 1;
const CANNOT_WRITE: u64 = 2;
const PROGRAM_ENDED: u64 = 3;
/// The kinds of record that are no calls. One of no kind was never finished, or has been replaced.
const NO_KIND: u32 = 0;
const SITE: u32 = 4;
const PROCESS: u32 = 5;
pub const GAP: u32 = 6;
/// Added to a call's kind until the call returns.
const UNDER_WAY: u32 = 0x100;

pub struct Setup {
    /// The most bytes that the file may take.
    pub limit: u64,
    /// The monotonic clock when the trace began.
    pub began_ns: u64,
    pub with_stacks: bool,
}

pub struct RawFile {
    pub path: PathBuf,
    file: File,
}

impl RawFile {
    pub fn create(path: PathBuf, setup: &Setup) -> Result<Self> {
        let boot_id = files::text("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let mut words = [0; LOST_CALLS + 1];
        words[..=END].copy_from_slice(&[
            VERSION,
            setup.limit,
            setup.began_ns,
            setup.with_stacks.into(),
            HEADER_SIZE,
        ]);
        let header = [words.map(u64::to_ne_bytes).concat(), boot_id.into()].concat();
        let file = File::create_new(&path).tried_on("create", &path)?;
        let filled = file
            .write_all_at(&header, 0)
            .and_then(|()| file.set_len(setup.limit.min(MIB)));
        let own = Self { path, file };
        filled
            .tried_on("write", &own.path)
            .inspect_err(|_| own.remove())?;
        Ok(own)
    }

    pub fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).tried_on("read", &path)?;
        let own = Self { path, file };
        if !matches!(own.word(0), Ok(1..=VERSION)) {
            return Err(Error::new(format!(
                "{} is damaged, or comes from another kind of machine",
                own.path.display()
            )));
        }
        Ok(own)
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    fn word(&self, place: usize) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, 8 * place as u64)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    pub fn has_calls(&self) -> bool {
        self.word(END).is_ok_and(|end| end > HEADER_SIZE)
    }

    /// Keeps the file longer than its records, for processes that may not extend it themselves. This
    /// appends, as they do, because any other way could cut off what one of them has just written.
    pub fn keep_room(&self) {
        let _ = (|| {
            let end = self.word(END)?;
            let room = end
                .saturating_sub(HEADER_SIZE)
                .saturating_mul(256)
                .min(8 * MIB);
            let wanted = end.saturating_add(room).min(self.word(LIMIT)?);
            let missing = wanted.saturating_sub(self.file.metadata()?.len());
            let zeros = vec![0; missing.min(16 * MIB) as usize];
            let append = rustix::io::ReadWriteFlags::APPEND;
            io::Result::Ok(rustix::io::pwritev2(
                &self.file,
                &[io::IoSlice::new(&zeros)],
                0,
                append,
            )?)
        })();
    }

    /// Tells processes that outlive the program to record no more.
    pub fn close(&self) {
        if self.word(STATE).is_ok_and(|state| state == 0) {
            let _ = self
                .file
                .write_all_at(&PROGRAM_ENDED.to_ne_bytes(), 8 * STATE as u64);
        }
    }

    /// Adds its calls and its facts to a trace that has none yet.
    pub fn read_into(&self, trace: &mut Trace) -> Result<()> {
        self.decode(trace).tried_on("read", &self.path)?;
        trace.link();
        Ok(())
    }

    fn decode(&self, trace: &mut Trace) -> io::Result<()> {
        let (start, unit, lost_calls) = match self.word(0)? {
            VERSION => (HEADER_SIZE, UNIT, self.word(LOST_CALLS)?),
            _ => (OLD_CHUNK, OLD_CHUNK, 0),
        };
        let end = self.word(END)?.min(self.word(LIMIT)?);
        trace.facts.programs = Some(self.word(PROGRAMS)?);
        trace.facts.lost_calls = lost_calls;
        trace.facts.reached_other_hosts = self.word(start as usize / 8 - 1)? != 0;
        trace.facts.stopped = match self.word(STATE)? {
            REACHED_LIMIT => Some(Stop::SizeLimit),
            CANNOT_WRITE => Some(Stop::CannotWrite),
            // The room of a lost call may lie past the file's end. Otherwise the file was cut.
            _ if lost_calls == 0 && self.file.metadata()?.len() < end => Some(Stop::CannotWrite),
            _ => None,
        };
        let mut file = BufReader::with_capacity(MIB as usize, &self.file);
        file.seek(SeekFrom::Start(start))?;
        match Decoder::default().add_all(file, start..end, unit, trace) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        }
    }
}

pub struct Record<'a> {
    pub kind: u32,
    pub result: u32,
    pub access: u32,
    site: u64,
    pub call: Call,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (small, rest) = bytes.split_first_chunk::<24>()?;
        let (large, text) = rest.split_first_chunk::<56>()?;
        let (small, large) = (small.as_chunks().0.iter(), large.as_chunks().0.iter());
        let [_, kind, thread, result, faults, access] =
            small.copied().map(u32::from_ne_bytes).collect_array()?;
        let [start_ns, ns, address, size, handle, site, thread_faults] =
            large.copied().map(u64::from_ne_bytes).collect_array()?;
        let call = Call {
            start_ns,
            ns,
            address,
            size,
            handle,
            thread_faults,
            faults,
            thread,
            ..Call::default()
        };
        Some(Self {
            kind,
            result,
            access,
            site,
            call,
            text,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = String> + use<'a> {
        self.text
            .split(|&byte| byte == 0)
            .map(|field| String::from_utf8_lossy(field).into())
    }
}

#[derive(Default)]
struct Decoder {
    symbols: Symbols,
    /// By the recorder's numbers. A process gets its place in the trace with its first call.
    processes: HashMap<u64, (TracedProcess, Option<usize>)>,
    /// Each has all of an origin that the calls of one site share.
    sites: HashMap<u64, Origin>,
    origins: HashMap<(u64, u32, u32, u32, Vec<u8>), u32>,
}

impl Decoder {
    /// A record that makes no sense counts as a lost call. The program can write anywhere in its own memory.
    fn add_all(
        &mut self,
        mut file: impl Read + Seek,
        std::ops::Range { mut start, end }: std::ops::Range<u64>,
        unit: u64,
        trace: &mut Trace,
    ) -> io::Result<()> {
        let (mut bytes, mut is_in_damage) = (Vec::new(), false);
        while start < end {
            let mut size = [0; 4];
            file.read_exact(&mut size)?;
            let size = u64::from(u32::from_ne_bytes(size));
            let is_record = RECORD_SIZES.contains(&size) && size % 8 == 0;
            let next = match is_record {
                true => start + size,
                false => (start + 4).next_multiple_of(unit),
            };
            if is_record {
                bytes.resize(size as usize, 0);
                file.read_exact(&mut bytes[4..])?;
                is_in_damage = Record::parse(&bytes)
                    .and_then(|record| self.add(&record, trace))
                    .is_none();
                trace.facts.lost_calls += u64::from(is_in_damage);
            } else {
                file.seek_relative((next - start - 4) as i64)?;
                trace.facts.lost_calls += u64::from(size > 0 && !is_in_damage);
                is_in_damage |= size > 0;
            }
            start = next;
        }
        Ok(())
    }

    fn add(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        match record.kind {
            NO_KIND => Some(()),
            PROCESS => self.add_process(record),
            SITE => self.add_site(record, trace),
            _ => self.add_call(record, trace),
        }
    }

    fn add_process(&mut self, record: &Record) -> Option<()> {
        let (program, rank) = record.fields().next_tuple()?;
        let process = TracedProcess {
            pid: record.call.thread,
            program: files::name(Path::new(&program)),
            rank: Some(rank).filter(|rank| !rank.is_empty()),
            memlock: Some(record.call.size).filter(|&bytes| bytes < u64::MAX),
        };
        self.processes.insert(record.call.handle, (process, None));
        Some(())
    }

    fn add_site(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        let mut fields = record.fields();
        let (function, device) = fields.next_tuple()?;
        let frames = fields.tuples().filter_map(|(module, offset)| {
            Some(
                self.symbols
                    .frame(&module, u64::from_str_radix(&offset, 16).ok()?),
            )
        });
        let mut stack = frames.collect_vec();
        stack.reverse();
        let (process, place) = self.processes.get_mut(&record.call.handle)?;
        let origin = Origin {
            process: *place.get_or_insert_with(|| {
                trace.processes.push(process.clone());
                trace.processes.len() - 1
            }),
            stack: trace.stacks.insert_full(stack).0,
            action: Action::Reg,
            function,
            device,
            access: String::new(),
            failure: None,
        };
        self.sites.insert(record.site, origin);
        Some(())
    }

    fn add_call(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        let kind = record.kind & !UNDER_WAY;
        let action = *Action::ALL.get((kind as usize).checked_sub(1)?)?;
        let site = self.sites.get(&record.site)?;
        // Until a call returns, the recorder uses the place of its result to test that it can write.
        let (result, calls) = match record.kind == kind {
            true => (record.result, &mut trace.calls),
            false => (0, &mut trace.unfinished),
        };
        let key = (record.site, kind, record.access, result, record.text.into());
        let origin = *self.origins.entry(key).or_insert_with(|| {
            let failure = (result != 0).then(|| {
                let name = diagnosis::failure_name(&site.function, result as i32);
                [name]
                    .into_iter()
                    .chain(record.fields())
                    .filter(|part| !part.is_empty())
                    .join("; ")
            });
            let access = diagnosis::access_names(&site.function, record.access);
            trace
                .origins
                .insert_full(Origin {
                    action,
                    access,
                    failure,
                    ..site.clone()
                })
                .0 as u32
        });
        calls.push(Call {
            origin,
            ..record.call
        });
        Some(())
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_file_never_panics(records in proptest::collection::vec((0..7u32, proptest::collection::vec(0..3u8, 60..100)), 0..20)) {
        let record = |(kind, rest): &(u32, Vec<u8>)| [&(8 + rest.len() as u32).to_ne_bytes()[..], &kind.to_ne_bytes(), rest].concat();
        let (mut trace, bytes) = (Trace::default(), records.iter().flat_map(record).collect_vec());
        let _ = Decoder::default().add_all(io::Cursor::new(&bytes), 0..bytes.len() as u64, UNIT, &mut trace);
        trace.link();
        assert!(trace.calls.len() + trace.processes.len() <= records.len());
    }
}
