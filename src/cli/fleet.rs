use super::compare::{exit_code, parse_percent};
use crate::analysis::{Criteria, Verdict, caveat, fleet, nights};
use crate::model::{Error, Result};
use crate::render::{self, Format};
use crate::store::read::{self, Detail};
use crate::sys::console;
use itertools::Itertools;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 no outlier; 1 outliers, two groups of hosts, or runs that could not be read; 2 bad request; 3 a host looks slower or faster than most, and it is too noisy to tell."
)]
pub struct Args {
    /// Folders of runs, such as the --out of a job under srun or mpirun; or CSV files, or a folder of them
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The smallest slowdown that can make an outlier, in percent
    #[arg(long, value_name = "PERCENT", default_value = "25", value_parser = parse_percent)]
    threshold: f64,
    /// Also flag a host that lacks anything that most hosts measured, and fail if a rank of the job has no run
    #[arg(long)]
    strict: bool,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let paths: Vec<_> = self
            .folders
            .iter()
            .map(|folder| read::locate(folder))
            .collect::<Result<_>>()?;
        let (mut all, mut unreadable) = (Vec::new(), Vec::new());
        for path in read::each_once(paths.concat()) {
            // One host's damaged folder must not hide the others.
            match read::all(&path, std::slice::from_ref(&path), Detail::Rounds) {
                Ok(runs) => all.extend(runs),
                Err(error) => unreadable.push(error.one_line()),
            }
        }
        let hosts = nights(all);
        for missing in fleet::missing_ranks(&hosts) {
            if self.strict {
                unreadable.push(missing);
            } else {
                console::warn(missing);
            }
        }
        let caveats = hosts
            .iter()
            .filter_map(|host| caveat(&host.run))
            .unique()
            .collect_vec();
        let criteria = Criteria {
            strict: self.strict,
            ..Criteria::new(self.threshold, None)
        };
        let fleet = fleet::rank(&hosts, &criteria, render::regressions)?;
        let members = &fleet.members;
        if members
            .iter()
            .all(|member| member.ratio.is_none() && member.missing_cells == 0)
        {
            let error = Error::new("nothing was measured by most of these runs")
                .hint("run the same command on every host");
            return Err(unreadable.into_iter().take(5).fold(error, Error::hint));
        }
        if members.len() == 1 && unreadable.is_empty() {
            return Err(Error::new("fleet needs at least 2 runs, but found 1")
                .hint("name the folder that holds a run folder for each host"));
        }
        if self.format == Format::Csv {
            unreadable.iter().for_each(console::warn);
            render::groups_of_fleet(&fleet)
                .into_iter()
                .for_each(console::warn);
        }
        console::print(render::fleet(&fleet, &caveats, &unreadable, self.format))?;
        Ok(exit_code(match unreadable.is_empty() {
            true => fleet.verdict(),
            false => Verdict::Regression,
        }))
    }
}
