//! The file that the recorder writes while a program runs. `trace/record/recorder.c` is the other end.
//!
//! It is a row of chunks. The first is the header. Each of the others belongs to one process, and
//! holds records up to the first whose size is 0. Numbers are in the host's byte order.

use super::symbols::Symbols;
use crate::model::units::KIB;
use crate::model::{Context, Error, Result, Stop};
use crate::sys::files;
use crate::trace::diagnosis;
use crate::trace::{Action, Call, Origin, Trace, TracedProcess};
use itertools::Itertools;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub const CHUNK: u64 = 256 * KIB;
const VERSION: u64 = 1;
/// The places of the header's fields that the recorder changes, in words of 8 bytes.
const NEXT_CHUNK: usize = 4;
const STATE: usize = 5;
const PROGRAMS: usize = 6;
/// The values of the state, and the kinds of record that are no calls.
const REACHED_LIMIT: u64 = 1;
const CANNOT_WRITE: u64 = 2;
const PROGRAM_ENDED: u64 = 3;
const SITE: u32 = 4;
const PROCESS: u32 = 5;

pub struct Setup<'a> {
    /// The most bytes that the file may take.
    pub limit: u64,
    /// The monotonic clock when the trace began.
    pub began_ns: u64,
    pub with_stacks: bool,
    /// The abstract name of the socket at which failures are diagnosed.
    pub socket: &'a str,
}

pub struct RawFile {
    pub path: PathBuf,
    file: File,
}

impl RawFile {
    /// The file is sparse, so it takes only the room that its records need.
    pub fn create(path: PathBuf, setup: &Setup) -> Result<Self> {
        let boot_id = files::text("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let words = [
            VERSION,
            setup.limit,
            setup.began_ns,
            setup.with_stacks.into(),
            CHUNK,
            0,
            0,
            0,
        ];
        let texts = [&*boot_id, setup.socket].map(|text| format!("{text:\0<64.63}"));
        let header = [words.map(u64::to_ne_bytes).concat(), texts.concat().into()].concat();
        let file = File::create_new(&path).tried_on("create", &path)?;
        let filled = file
            .write_all_at(&header, 0)
            .and_then(|()| file.set_len(setup.limit));
        let own = Self { path, file };
        filled
            .tried_on("write", &own.path)
            .inspect_err(|_| own.remove())?;
        Ok(own)
    }

    pub fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).tried_on("read", &path)?;
        let own = Self { path, file };
        if own.word(0).ok() != Some(VERSION) {
            return Err(own.damaged());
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
        self.word(NEXT_CHUNK).is_ok_and(|next| next > CHUNK)
    }

    /// Tells processes that outlive the program to take no more chunks.
    pub fn close(&self) {
        if self.word(STATE).is_ok_and(|state| state == 0) {
            let _ = self
                .file
                .write_all_at(&PROGRAM_ENDED.to_ne_bytes(), 8 * STATE as u64);
        }
    }

    /// Adds its calls and its facts to a trace that has none yet.
    pub fn read_into(&self, trace: &mut Trace) -> Result<()> {
        let word = |place| self.word(place).tried_on("read", &self.path);
        trace.facts.programs = Some(word(PROGRAMS)?);
        trace.facts.reached_other_hosts = word(CHUNK as usize / 8 - 1)? != 0;
        trace.facts.stopped = match word(STATE)? {
            REACHED_LIMIT => Some(Stop::SizeLimit),
            CANNOT_WRITE => Some(Stop::CannotWrite),
            _ => None,
        };
        let (mut decoder, mut chunk) = (Decoder::default(), vec![0; CHUNK as usize]);
        for number in 1..word(NEXT_CHUNK)?.min(word(1)?) / CHUNK {
            self.file
                .read_exact_at(&mut chunk, number * CHUNK)
                .tried_on("read", &self.path)?;
            decoder
                .add_chunk(&chunk, trace)
                .ok_or_else(|| self.damaged())?;
        }
        trace.link();
        Ok(())
    }

    fn damaged(&self) -> Error {
        Error::new(format!(
            "{} is damaged, or comes from another kind of machine",
            self.path.display()
        ))
    }
}

struct Record<'a> {
    kind: u32,
    result: u32,
    access: u32,
    site: u64,
    call: Call,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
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

    fn fields(&self) -> impl Iterator<Item = String> + use<'a> {
        self.text
            .split(|&byte| byte == 0)
            .map(|field| String::from_utf8_lossy(field).into())
    }
}

#[derive(Default)]
struct Decoder {
    symbols: Symbols,
    /// From the recorder's numbers to places in the trace.
    processes: HashMap<u64, usize>,
    /// Each has all of an origin that the calls of one site share.
    sites: HashMap<u64, Origin>,
    origins: HashMap<(u64, u32, u32, u32, Vec<u8>), u32>,
}

impl Decoder {
    /// None if the chunk is damaged.
    fn add_chunk(&mut self, mut rest: &[u8], trace: &mut Trace) -> Option<()> {
        while let Some(size) = rest
            .first_chunk()
            .map(|size| u32::from_ne_bytes(*size))
            .filter(|&size| size > 0)
        {
            let bytes;
            (bytes, rest) = rest.split_at_checked(size as usize)?;
            let record = Record::parse(bytes)?;
            match record.kind {
                PROCESS => self.add_process(&record, trace),
                SITE => self.add_site(&record, trace),
                _ => self.add_call(&record, trace),
            }?;
        }
        Some(())
    }

    fn add_process(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        let (program, rank) = record.fields().next_tuple()?;
        self.processes
            .insert(record.call.handle, trace.processes.len());
        trace.processes.push(TracedProcess {
            pid: record.call.thread,
            program: files::name(Path::new(&program)),
            rank: Some(rank).filter(|rank| !rank.is_empty()),
            memlock: Some(record.call.size).filter(|&bytes| bytes < u64::MAX),
        });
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
        let origin = Origin {
            process: *self.processes.get(&record.call.handle)?,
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
        let action = *Action::ALL.get((record.kind as usize).checked_sub(1)?)?;
        let site = self.sites.get(&record.site)?;
        let key = (
            record.site,
            record.kind,
            record.access,
            record.result,
            record.text.to_vec(),
        );
        let origin = *self.origins.entry(key).or_insert_with(|| {
            let failure = (record.result != 0).then(|| {
                let name = diagnosis::failure_name(&site.function, record.result as i32);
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
        trace.calls.push(Call {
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
    fn a_damaged_chunk_never_panics(records in proptest::collection::vec((0..7u32, proptest::collection::vec(0..3u8, 60..100)), 0..20)) {
        let record = |(kind, rest): &(u32, Vec<u8>)| [&(8 + rest.len() as u32).to_ne_bytes()[..], &kind.to_ne_bytes(), rest].concat();
        let mut trace = Trace::default();
        Decoder::default().add_chunk(&records.iter().flat_map(record).collect_vec(), &mut trace);
        trace.link();
        assert!(trace.calls.len() + trace.processes.len() <= records.len());
    }
}
