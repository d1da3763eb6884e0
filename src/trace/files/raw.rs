//! The file that the recorder writes while a program runs. `trace/record/log.c` is the other
//! end, or `trace/watch/journal.rs`.
//!
//! A header is followed by the records of all processes. Each record starts with its size, at a
//! multiple of [`UNIT`]. Space that was taken and never used starts with 0. Numbers are in the
//! host's byte order.

use super::decoder::{Decoder, Record, UNDER_WAY};
use crate::model::units::{KIB, MIB};
use crate::model::{Context, Error, Result};
use crate::sys::files;
use crate::trace::Trace;
use crate::trace::facts::Stop;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub const SMALLEST_LIMIT: u64 = 512 * KIB;
const VERSION: u64 = 2;
const HEADER_SIZE: u64 = 64 * KIB;
pub(super) const UNIT: u64 = 16;
/// In version 1 the header, and each process, had chunks of this size. A size of 0 ended a chunk.
const OLD_CHUNK: u64 = 256 * KIB;
/// The size of a record without its text. In version 1 it lacked the last two words.
pub const RECORD_SIZE: usize = 96;
const OLD_RECORD_SIZE: usize = 80;
/// The offsets of the header's fields, in words of 8 bytes.
const LIMIT: usize = 1;
const END: usize = 4;
const STATE: usize = 5;
const PROGRAMS: usize = 6;
const LOST_CALLS: usize = 8;
/// The values of the state.
const REACHED_LIMIT: u64 = 1;
const CANNOT_WRITE: u64 = 2;
const PROGRAM_ENDED: u64 = 3;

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
        let own_state =
            std::fs::read_link("/proc/self").map(|pid| format!("/proc/{}/stat", pid.display()));
        let texts = format!("{boot_id:\0<64.63}{}", own_state.unwrap_or_default());
        let header = [words.map(u64::to_ne_bytes).concat(), texts.into()].concat();
        let file = File::create_new(&path).tried_on("create", &path)?;
        let filled = file
            .write_all_at(&header, 0)
            .and_then(|()| file.set_len(setup.limit.min(HEADER_SIZE + MIB)));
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

    /// Where the next record will go.
    pub fn end(&self) -> Option<u64> {
        self.word(END).ok()
    }

    pub fn has_calls(&self) -> bool {
        self.end() > Some(HEADER_SIZE)
    }

    /// The offsets of the calls under way from `*start` to `end`. It moves `*start` past what it has read.
    pub fn calls_under_way(&self, start: &mut u64, end: u64) -> Vec<u64> {
        let (mut found, mut bytes) = (Vec::new(), vec![0; MIB as usize]);
        *start = HEADER_SIZE.max(*start);
        while *start < end
            && let Ok(length @ 8..) = self.file.read_at(&mut bytes, *start)
        {
            let (first, words) = (*start, bytes[..length].as_chunks().0);
            while let Some(&[size, kind, ..]) = words
                .get((*start - first) as usize / 4..)
                .filter(|_| *start < end)
            {
                found.extend((u32::from_ne_bytes(kind) & UNDER_WAY != 0).then_some(*start));
                *start += u64::from(u32::from_ne_bytes(size))
                    .next_multiple_of(UNIT)
                    .clamp(UNIT, MIB);
            }
        }
        found
    }

    /// The thread and the start of the call at this offset, if that is still under way.
    pub fn call_under_way(&self, offset: u64) -> Option<(u32, u64)> {
        let mut bytes = [0; RECORD_SIZE];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        let Record { kind, call, .. } = Record::parse(&bytes, RECORD_SIZE)?;
        (kind & UNDER_WAY != 0).then_some((call.thread, call.start_ns))
    }

    /// Extends the file ahead of its records, for processes that may not extend it themselves. This appends, as the
    /// processes do, because setting a length could cut off what one of them has just written.
    pub fn keep_room(&self) {
        let _ = (|| {
            let end = self.word(END)?;
            let room = end.clamp(MIB, 8 * MIB);
            // The file must end with a whole page. A process could store past its end in a part of one, and lose that.
            let wanted =
                (end.saturating_add(room) / HEADER_SIZE * HEADER_SIZE).min(self.word(LIMIT)?);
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

    pub fn set_lost_calls(&self, count: u64) {
        let _ = self.set_word(LOST_CALLS, count);
    }

    /// Appends records, for a watch, whose file has no other writer. At the limit, the last is cut. After that or a failure the file takes no more.
    pub fn append(&self, records: &[u8]) {
        let written = (|| {
            let (start, limit) = (self.word(END)?, self.word(LIMIT)?);
            let fitting = &records[..records.len().min(limit.saturating_sub(start) as usize)];
            if self.word(STATE)? == 0 {
                self.file.write_all_at(fitting, start)?;
                self.set_word(END, start + fitting.len() as u64)?;
            }
            if fitting.len() < records.len() {
                self.stop(REACHED_LIMIT);
            }
            io::Result::Ok(())
        })();
        written.unwrap_or_else(|_| self.stop(CANNOT_WRITE));
    }

    /// Tells processes that outlive the program to record no more.
    pub fn close(&self) {
        self.stop(PROGRAM_ENDED);
    }

    fn stop(&self, why: u64) {
        if self.word(STATE).is_ok_and(|state| state == 0) {
            let _ = self.set_word(STATE, why);
        }
    }

    fn set_word(&self, place: usize, value: u64) -> io::Result<()> {
        self.file
            .write_all_at(&value.to_ne_bytes(), 8 * place as u64)
    }

    /// Reads the file's calls and facts into an empty trace.
    pub fn read_into(&self, trace: &mut Trace) -> Result<()> {
        self.decode(Decoder::default(), trace)
            .tried_on("read", &self.path)?;
        trace.link();
        Ok(())
    }

    /// Like [`Self::read_into`], without the calls that have returned.
    pub fn read_unfinished_into(&self, trace: &mut Trace) -> io::Result<()> {
        self.decode(Decoder::of_unfinished_calls(), trace)
    }

    fn decode(&self, mut decoder: Decoder, trace: &mut Trace) -> io::Result<()> {
        let (start, layout, lost_calls) = match self.word(0)? {
            VERSION => (HEADER_SIZE, (UNIT, RECORD_SIZE), self.word(LOST_CALLS)?),
            _ => (OLD_CHUNK, (OLD_CHUNK, OLD_RECORD_SIZE), 0),
        };
        let end = self.word(END)?.min(self.word(LIMIT)?);
        trace.facts.programs = Some(self.word(PROGRAMS)?);
        trace.facts.lost_calls = lost_calls;
        trace.facts.reached_other_hosts = self.word(start as usize / 8 - 1)? != 0;
        trace.facts.stopped = match self.word(STATE)? {
            REACHED_LIMIT => Some(Stop::SizeLimit),
            CANNOT_WRITE => Some(Stop::CannotWrite),
            // If no call was lost, a file that ends early has been cut. A lost call can have reserved space past the end.
            _ if lost_calls == 0 && self.file.metadata()?.len() < end => Some(Stop::CannotWrite),
            _ => None,
        };
        let mut file = BufReader::with_capacity(MIB as usize, &self.file);
        file.seek(SeekFrom::Start(start))?;
        let added = decoder.add_all(file, start..end, layout, trace);
        decoder.add_remarks(trace);
        match added {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        }
    }
}

#[test]
fn a_batch_that_passes_the_limit_keeps_the_records_that_fit() {
    let folder = tempfile::tempdir().unwrap();
    let setup = Setup {
        limit: SMALLEST_LIMIT + 50,
        began_ns: 0,
        with_stacks: false,
    };
    let file = RawFile::create(folder.path().join("raw"), &setup).unwrap();
    let mut record = [0; RECORD_SIZE];
    record[..4].copy_from_slice(&(RECORD_SIZE as u32).to_ne_bytes());
    file.append(&record.repeat(10_000));
    let mut trace = Trace::default();
    file.read_into(&mut trace).unwrap();
    assert_eq!(
        (
            file.word(END).unwrap(),
            trace.facts.stopped,
            trace.facts.lost_calls
        ),
        (setup.limit, Some(Stop::SizeLimit), 0)
    );
}
