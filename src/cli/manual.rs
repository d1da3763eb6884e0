//! Shell completions and man pages, made from the same definitions as `--help`.

use crate::model::{Context, Result};
use crate::sys::console;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, all: clap::Command) -> Result<u8> {
        // The generator would offer hidden commands too.
        let mut visible = clap::Command::new("mrbench")
            .version(env!("CARGO_PKG_VERSION"))
            .args(all.get_arguments())
            .subcommands(
                all.get_subcommands()
                    .filter(|command| !command.is_hide_set()),
            );
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut visible, "mrbench", &mut script);
        console::print(script).map(|()| 0)
    }
}

#[derive(clap::Args)]
pub struct Man {
    /// Write mrbench.1 and a page for each command into this folder
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Man {
    pub fn run(self, all: clap::Command) -> Result<u8> {
        if let Some(folder) = self.out {
            std::fs::create_dir_all(&folder).tried_on("create", &folder)?;
            return clap_mangen::generate_to(all, &folder)
                .tried_on("write in", &folder)
                .map(|()| 0);
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(all)
            .render(&mut page)
            .tried("make the man page")?;
        console::print(page).map(|()| 0)
    }
}
