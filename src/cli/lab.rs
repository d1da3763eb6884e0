use crate::error::{Error, Result};
use crate::lab::{self, Finder, Job, Machine};
use crate::results::Clock;
use crate::units::{self, MIB};
use crate::{console, signals};
use clap::value_parser;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(after_help = "The exit code is the command's; 124 after --timeout; 125 if the guest failed.")]
pub struct Args {
    /// A Debian series (6.1, 6.12, 6.18), host, a linux-image .deb, or a build tree [default: one with ODP]
    #[arg(short, long, value_name = "K")]
    kernel: Option<String>,
    /// Count instructions in place of time: repeatable on a noisy host
    #[arg(long, conflicts_with_all = ["kvm", "cpus"])]
    counted: bool,
    /// Use KVM in place of emulation
    #[arg(long)]
    kvm: bool,
    /// The guest's CPUs
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..=255))]
    cpus: u32,
    /// The guest's memory
    #[arg(long, value_name = "SIZE", default_value = "3G", value_parser = units::parse_size)]
    memory: u64,
    /// Let the guest write in this folder too, besides the current one and /tmp
    #[arg(long, value_name = "DIR")]
    share: Vec<PathBuf>,
    /// Stop the command after this long
    #[arg(long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    timeout: Option<Duration>,
    /// Give up on a guest that has not come up after this long
    #[arg(long, value_name = "SECONDS", default_value = "180", value_parser = units::parse_seconds)]
    boot_timeout: Duration,
    /// The Debian mirror for kernels [default: the one in this machine's apt sources]
    #[arg(long, value_name = "URL", env = "MRBENCH_MIRROR")]
    mirror: Option<String>,
    /// Look for a newer release of the series than the cached one
    #[arg(long)]
    refresh: bool,
    /// Print nothing but the command's output and errors
    #[arg(short, long)]
    quiet: bool,
    /// What to run, in the current folder; `mrbench` in the guest is this program
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        lab::check_tools()?;
        if self.memory < 256 * MIB {
            return Err(Error::new("the guest needs at least --memory 256M"));
        }
        signals::catch()?;
        let machine = Machine {
            clock: if self.counted { Clock::Counted } else { Clock::Emulated },
            kvm: self.kvm,
            cpus: if self.counted { 1 } else { self.cpus },
            memory: self.memory,
            boot_timeout: self.boot_timeout,
            timeout: self.timeout,
        };
        let job = Job::new(self.command, &self.share, machine.clock)?;
        let kernel = Finder { mirror: self.mirror, refresh: self.refresh }.find(self.kernel.as_deref())?;
        if !self.quiet {
            console::say(format!(
                "lab: booting {} with Soft-RoCE, {} clock",
                kernel.release,
                machine.clock.name()
            ));
        }
        Ok(machine.run(&kernel, &job)?.code)
    }
}
