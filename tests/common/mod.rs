//! Running the real program, and reading what it wrote without its own reader.
#![allow(dead_code, unused_imports)] // Each test program uses a part of this.

mod edited;
mod synthetic;
mod walk_through;
pub use edited::{EVERY_CALL, other_sweeps, runs_in, scale, sweeps};
pub use synthetic::Synthetic;
pub use walk_through::{walk_through, workflow};

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub const MRBENCH: &str = env!("CARGO_BIN_EXE_mrbench");

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const GUEST_PRELUDE: &str = include_str!("prelude.sh");

/// Flags of `lab` for a guest whose figures do not matter. It then boots and runs a third faster.
pub const QUICK_GUEST: &str =
    "--append 'mitigations=off rodata=off cryptomgr.notests init_on_alloc=0 clearcpuid=erms,fsrm'";

/// No test takes nearly this long, even on a loaded host. It only keeps a hang from lasting for ever.
pub const HUNG: Duration = Duration::from_secs(3600);

pub type Row = HashMap<String, String>;

pub fn number(row: &Row, column: &str) -> f64 {
    row[column]
        .parse()
        .unwrap_or_else(|_| panic!("no {column} in {row:?}"))
}

/// Of what `compare` gives as JSON.
pub fn every_ratio_is_one(comparison: &serde_json::Value) -> bool {
    let mut cells = comparison["cells"].as_array().unwrap().iter();
    cells.all(|cell| cell["ratio"] == 1)
}

/// Of one of the `cells` that `explain` gives as JSON. Time off the CPU is left out: the host's load decides it.
pub fn largest_stage(cell: &serde_json::Value) -> &str {
    let stages = cell["stages"].as_array().unwrap().iter();
    let stages = stages.filter(|stage| stage["stage"] != "off the CPU");
    let dearest = stages.max_by_key(|stage| stage["ns"].as_f64().unwrap() as u64);
    dearest.unwrap()["stage"].as_str().unwrap()
}

#[derive(Debug)]
pub struct Done {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl From<std::process::Output> for Done {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let done = Self {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        };
        assert!(!done.err.contains("panicked"), "{}", done.err);
        done
    }
}

impl Done {
    pub fn of(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code, code,
            "stdout:\n{}\nstderr:\n{}",
            self.out, self.err
        );
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.out.contains(text),
            "no '{text}' in stdout:\n{}\nstderr:\n{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.err.contains(text),
            "no '{text}' in stderr:\n{}",
            self.err
        );
        self
    }

    /// Of a trace's summary or of doctor's. The text must be in the first item under the first heading that has findings.
    #[track_caller]
    pub fn first_finding(self, text: &str) -> Self {
        let is_heading = |line: &&str| {
            ["Findings", "Obstacles"].contains(line)
                || line.ends_with(" failed")
                || line.ends_with(" at fault")
        };
        let lines = self.out.lines().chain(self.err.lines());
        let first = lines
            .skip_while(|line| !is_heading(line))
            .skip(1)
            .find(|line| !line.is_empty());
        assert!(
            first.is_some_and(|line| line.contains(text)),
            "'{text}' is not first:\n{}{}",
            self.out,
            self.err
        );
        self
    }

    /// No line of either output is wider.
    #[track_caller]
    pub fn fits(self, columns: usize) -> Self {
        for line in self.out.lines().chain(self.err.lines()) {
            assert!(
                line.chars().count() <= columns,
                "too wide: {line}\n{}",
                self.out
            );
        }
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// A scratch folder to work in.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With the runs of `tests/released/format-1` in it.
    pub fn with_released_runs() -> Self {
        let dir = Self::new();
        for entry in std::fs::read_dir(format!("{ROOT}/tests/released/format-1")).unwrap() {
            let entry = entry.unwrap();
            std::os::unix::fs::symlink(entry.path(), dir.0.path().join(entry.file_name())).unwrap();
        }
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        // So wide that no sentence that a test looks for is wrapped.
        command.current_dir(&self.0).env("COLUMNS", "2000");
        command
    }

    /// Like [`Self::command`], with mrbench on the PATH.
    pub fn beside_mrbench(&self, program: &str) -> Command {
        let folder = Path::new(MRBENCH).parent().unwrap().display();
        let mut command = self.command(program);
        command.env(
            "PATH",
            format!("{folder}:{}", std::env::var("PATH").unwrap()),
        );
        command
    }

    /// `line` is split as a shell would split it.
    pub fn mrbench_command(&self, line: &str) -> Command {
        let mut command = self.command(MRBENCH);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn mrbench(&self, line: &str) -> Done {
        Done::of(&mut self.mrbench_command(line))
    }

    /// As in a terminal of 80 columns, which all that it prints must fit.
    #[track_caller]
    pub fn mrbench_in_80_columns(&self, line: &str) -> Done {
        Done::of(self.mrbench_command(line).env("COLUMNS", "80")).fits(80)
    }

    /// A short `cargo bench` that writes its run here. `args` go to criterion.
    pub fn cargo_bench(&self, run: &str, args: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["bench", "--quiet", "--bench", "registration", "--"])
            .args(shlex::split(args).unwrap());
        cargo.args(["--warm-up-time", "0.002", "--measurement-time", "0.02"]);
        cargo
            .env("COLUMNS", "2000")
            .env("MRBENCH_OUT", self.path(run))
            .env("CRITERION_HOME", self.path("criterion"));
        cargo
    }

    /// Runs a script in a boot of its own. It may use the functions of `prelude.sh`.
    pub fn boot(&self, options: &str, script: &str) -> Done {
        let mut command =
            self.mrbench_command(&format!("lab --timeout {HUNG:?} {options} -- sh -ec"));
        Done::of(command.arg(format!("{GUEST_PRELUDE}\n{script}"))).exits(0)
    }

    /// Builds `interpose.so` here, for LD_PRELOAD.
    pub fn build_interposer(&self) {
        self.build_library("interpose", include_str!("interpose.c"));
    }

    /// Builds the program `traced` here, with the `module.so` that it loads.
    pub fn build_traced(&self) {
        self.build_program("traced", include_str!("traced.c"), "-ldl -lpthread");
        self.build_program(
            "module.so",
            include_str!("traced.c"),
            "-DMODULE -shared -fPIC -libverbs -ldl",
        );
    }

    /// Builds the program `awkward` here, with the libraries that it loads.
    pub fn build_awkward(&self) {
        for (name, flags) in [
            ("awkward", "-libverbs -ldl -lpthread"),
            ("plugin.so", "-DMODULE -shared -fPIC -libverbs -lpthread"),
            // It has only the older kind of hash table.
            (
                "bundled.so",
                "-DBUNDLED -shared -fPIC -Wl,--hash-style=sysv",
            ),
            (
                "bundling.so",
                "-DMODULE -shared -fPIC -Wl,-z,now ./bundled.so -lpthread",
            ),
        ] {
            self.build_program(name, include_str!("awkward.c"), flags);
        }
    }

    /// Builds the program `watched` here, without frame pointers, and the same as `static`.
    pub fn build_watched(&self) {
        let fixed = "-static -DRDMA_STATIC_PROVIDERS=rxe -libverbs -lrxe-rdmav34 -libverbs -lnl-route-3 -lnl-3";
        for (name, flags) in [("watched", "-libverbs"), ("static", fixed)] {
            self.build_program(
                name,
                include_str!("watched.c"),
                &format!("-O2 -fomit-frame-pointer -pthread {flags}"),
            );
        }
    }

    pub fn build_cases(&self) {
        self.build_program("cases", include_str!("cases.c"), "-libverbs -lpthread");
    }

    pub fn build_program(&self, name: &str, source: &str, flags: &str) {
        let file = format!("{name}.c");
        self.write(&file, source);
        Done::of(
            self.command("cc")
                .args(["-Wall", "-Werror", &file, "-o", name])
                .args(flags.split(' ')),
        )
        .exits(0);
    }

    /// Builds `NAME.so` here.
    pub fn build_library(&self, name: &str, source: &str) {
        self.build_program(&format!("{name}.so"), source, "-shared -fPIC -ldl");
    }

    pub fn step(&self, name: &str) -> Done {
        let part = |extension| self.read(&format!("{name}.{extension}"));
        let done = Done {
            code: part("code").trim().parse().unwrap(),
            out: part("out"),
            err: part("err"),
        };
        assert!(!done.err.contains("panicked"), "{}", done.err);
        done
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Replaces text that the file must hold.
    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "no '{from}' in {name}");
        self.write(name, text.replace(from, to));
    }

    /// Builds `stretch.so` here, with which STRETCH=N makes every call N percent slower.
    pub fn build_stretcher(&self) {
        self.build_library("stretch", include_str!("../../scripts/targets/stretch.c"));
    }

    pub fn table(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_reader(self.read(name).as_bytes())
            .deserialize()
            .map(Result::unwrap)
            .collect()
    }

    /// The rows of a run's summary that have all the values in `filter`, as in `mode=odp op=reg`.
    /// There must be some.
    #[track_caller]
    pub fn rows(&self, run: &str, filter: &str) -> Vec<Row> {
        let mut rows = self.table(&format!("{run}/summary.csv"));
        let wanted: Vec<_> = filter
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap())
            .collect();
        rows.retain(|row| wanted.iter().all(|&(column, value)| row[column] == value));
        assert!(
            !rows.is_empty(),
            "{run} has no rows with {filter}:\n{}",
            self.read(&format!("{run}/summary.csv"))
        );
        rows
    }

    /// Asserts that all rows that match `filter` have this status, and this text in their note.
    #[track_caller]
    pub fn expect(&self, run: &str, filter: &str, status: &str, note: &str) {
        for row in self.rows(run, filter) {
            assert!(
                row["status"] == status && row["note"].contains(note),
                "not {status} '{note}': {row:?}"
            );
        }
    }

    #[track_caller]
    pub fn median(&self, run: &str, filter: &str) -> f64 {
        let rows = self.rows(run, filter);
        assert_eq!(rows.len(), 1, "{filter}");
        number(&rows[0], "median_ns")
    }

    pub fn environment(&self, run: &str) -> Row {
        let rows = self.table(&format!("{run}/environment.csv"));
        rows.into_iter()
            .map(|row| (row["key"].clone(), row["value"].clone()))
            .collect()
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(started.elapsed() < HUNG, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
        .unwrap();
}

/// A running child of the process.
pub fn child_of(parent: u32) -> Option<u32> {
    processes().find(|&pid| running_parent(pid) == Some(parent))
}

pub fn group_is_running(group: u32) -> bool {
    processes().any(|pid| stat_field(pid, 2) == Some(group))
}

/// None if the process has ended.
pub fn running_parent(pid: u32) -> Option<u32> {
    stat_field(pid, 1)
}

/// The time that the process has spent in the kernel, in hundredths of a second.
pub fn cpu_ticks(pid: u32) -> Option<u32> {
    stat_field(pid, 12)
}

fn processes() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").unwrap();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Counted from the state. None if the process has ended.
fn stat_field(pid: u32, index: usize) -> Option<u32> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    fields[index].parse().ok().filter(|_| fields[0] != "Z")
}
