//! A traced program's calls as a workload.

use super::measure;
use crate::memory::Headroom;
use crate::model::{Error, Result, units};
use crate::sys::console;
use crate::trace::files;
use crate::trace::findings::{self, script::Replay};
use crate::trace::screens::Original;
use crate::workload::Request;
use crate::workload::kinds::replay::{self, Step};
use clap::{ArgMatches, Args as _, FromArgMatches};
use std::path::PathBuf;

pub const NAME: &str = replay::DECLARATION.name;
/// The usual flags that `replay` lacks, because the trace sets their values.
const SET_BY_THE_TRACE: [&str; 4] = ["sizes", "offset", "unaligned", "state"];

/// Make a traced program's registrations again, in any mode and on any device
#[derive(clap::Args)]
struct Args {
    /// A folder that mrbench trace wrote
    #[arg(value_name = "DIR")]
    trace: PathBuf,
    /// The process to replay [default: the one that spent longest registering]
    #[arg(long)]
    pid: Option<u32>,
    /// Touch all memory first, so that no call takes the page faults that it took in the program
    #[arg(long)]
    touched: bool,
    /// Scale the sizes down to fit in this much memory [default: half of what is available]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    fit: Option<u64>,
    #[command(flatten)]
    request: Request,
}

pub fn command() -> clap::Command {
    let own = measure::with_output_flags(Args::augment_args(clap::Command::new(NAME)), false);
    SET_BY_THE_TRACE
        .into_iter()
        .fold(own, |own, id| own.mut_arg(id, |arg| arg.hide(true)))
}

pub fn run(matches: &ArgMatches) -> Result<u8> {
    let args = Args::from_arg_matches(matches).map_err(|error| Error::new(error.to_string()))?;
    if let Some(id) = SET_BY_THE_TRACE
        .into_iter()
        .find(|id| measure::is_given(matches, id))
    {
        return Err(Error::new(format!(
            "replay takes no --{id}, because the trace decides that"
        ))
        .hint("--fit scales the sizes down, and --touched leaves the page faults out"));
    }
    let traces = files::load(std::slice::from_ref(&args.trace))?;
    let out = matches
        .get_one::<PathBuf>("out")
        .and_then(|out| out.canonicalize().ok());
    let is_in_out = |path: PathBuf| out.as_ref().is_some_and(|out| path.starts_with(out));
    if args.trace.canonicalize().is_ok_and(is_in_out) {
        return Err(
            Error::new("--out holds the trace, so the replay could replace it")
                .hint("choose another folder"),
        );
    }
    let mut replay = Replay::of(
        &traces,
        args.pid,
        args.fit.unwrap_or(Headroom::now().largest() / 2),
    )?;
    let mut remarks = announce(&replay);
    if args.touched {
        remarks.push("all memory is touched first".into());
        for step in &mut replay.script.steps {
            if let Step::Reg(_, _, cold) = step {
                *cold = 0;
            }
        }
    }
    let original = Original::of(&replay, args.touched);
    let is_complete = replay.is_recorded_whole && replay.cut == 0;
    let mut plan = replay::plan(
        &args.request,
        replay.script,
        remarks,
        replay.likeness.map(|(mode, _)| mode),
    )?;
    plan.facts.set("replay_complete", is_complete);
    plan.facts.set_or_empty(
        "replay_matching_mode",
        original.likeness.as_ref().map(|(mode, _)| mode),
    );
    drop(traces);
    let (code, runs) = measure::carry_out(plan, matches)?;
    original.sentences(&runs).into_iter().for_each(console::say);
    Ok(code)
}

/// Says what is replayed. Returns the notes for the rows, if that is not the whole trace.
fn announce(replay: &Replay) -> Vec<String> {
    let count = |calls: usize| units::several(calls as u64, "call");
    console::say(format!(
        "replaying {} of {}, which took {} in the trace ({})",
        count(replay.script.steps.len()),
        replay.process,
        replay.trace.clock().show(replay.traced_ns as f64),
        findings::source(replay.trace).unwrap_or_default()
    ));
    if replay.unusable > replay.on_gpu {
        console::say(format!(
            "left out: {} that failed, or concerned an implicit region or a region from before the trace",
            count(replay.unusable - replay.on_gpu)
        ));
    }
    let scaled = (replay.scale > 1)
        .then(|| format!("every size is divided by {} to fit in memory", replay.scale));
    let cut = (replay.cut > 0).then(|| format!("the last {} calls are left out", replay.cut));
    let on_gpu = (replay.on_gpu > 0).then(|| {
        format!(
            "left out: {} on GPU memory or a dma-buf, which host pages cannot stand for",
            count(replay.on_gpu)
        )
    });
    let partial = (!replay.is_recorded_whole).then(|| {
        "the trace is incomplete, so only a part of the program's calls is replayed".into()
    });
    scaled
        .into_iter()
        .chain(partial)
        .chain(cut)
        .chain(on_gpu)
        .inspect(|note| console::warn(note))
        .collect()
}
