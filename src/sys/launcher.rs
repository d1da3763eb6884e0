//! This process's rank in a job that was started by srun, mpirun or a similar launcher.

use super::files;
use super::process::Process;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A launcher hands on the variables of the one that started it, so the innermost comes first.
pub fn rank() -> Option<u64> {
    let torchrun = variable("LOCAL_RANK").and(variable("RANK"));
    let own = [
        "OMPI_COMM_WORLD_RANK",
        "MV2_COMM_WORLD_RANK",
        "PALS_RANKID",
        "FLUX_TASK_RANK",
    ];
    let rank = torchrun
        .or_else(|| own.into_iter().find_map(variable))
        .or_else(|| pmix_namespace().and(variable("PMIX_RANK")))
        .or_else(pmi_rank)
        .or_else(|| slurm_step().and(variable("SLURM_PROCID")));
    rank?.parse().ok()
}

/// How many ranks the launcher of [`rank`] has started, if it says so.
pub fn ranks() -> Option<u64> {
    let torchrun = variable("LOCAL_RANK").and(variable("WORLD_SIZE"));
    let own = [
        "OMPI_COMM_WORLD_SIZE",
        "MV2_COMM_WORLD_SIZE",
        "FLUX_JOB_SIZE",
        "PMI_SIZE",
        "SLURM_STEP_NUM_TASKS",
    ];
    torchrun
        .or_else(|| own.into_iter().find_map(variable))?
        .parse()
        .ok()
}

/// A name that all ranks of this launch share.
pub fn job() -> Option<String> {
    let torchrun = variable("TORCHELASTIC_RUN_ID").filter(|id| id != "none");
    torchrun
        .or_else(|| pmix_namespace().filter(|name| !name.is_empty()))
        .or_else(|| variable("PALS_APID"))
        .or_else(|| variable("FLUX_JOB_ID"))
        .or_else(slurm_step)
        .or_else(mpich_job)
}

/// MPICH gives its ranks no name for the job. But each host's proxy, which is their ancestor, is
/// told the address of the one mpiexec.
fn mpich_job() -> Option<String> {
    variable("MPI_LOCALRANKID")?;
    let parent = |pid: &u32| {
        Process::with_id(*pid)
            .status()
            .map(|status| status.ppid as u32)
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent).find_map(|pid| {
        let line = files::text(format!("/proc/{pid}/cmdline"))?;
        let address = line
            .split('\0')
            .skip_while(|&word| word != "--control-port")
            .nth(1)?;
        Some(format!("mpich-{address}"))
    })
}

/// Whether this is the shell of `srun --pty`, which has all the variables of a rank. An srun that is started from that
/// shell inherits them, but its tasks have no terminal.
fn is_slurm_shell() -> bool {
    let is_alone = variable("SLURM_STEP_NUM_TASKS").is_none_or(|tasks| tasks == "1");
    variable("SLURM_PTY_PORT").is_some() && (is_alone || std::fs::File::open("/dev/tty").is_ok())
}

/// A batch script has SLURM_PROCID too, but only a task of srun has a step.
fn slurm_step() -> Option<String> {
    let step = variable("SLURM_STEP_ID")
        .filter(|step| step.parse::<i32>().is_ok_and(|step| step >= 0) && !is_slurm_shell())?;
    Some(format!("{}.{step}", variable("SLURM_JOB_ID")?))
}

/// The PMIx namespace, which is empty if it has no name. `None` if it only belongs to a Slurm shell.
fn pmix_namespace() -> Option<String> {
    let name = variable("PMIX_NAMESPACE").unwrap_or_default();
    (!(name.starts_with("slurm") && is_slurm_shell())).then_some(name)
}

/// In a Slurm shell, PMI_RANK is Slurm's own, unless MPICH's mpiexec has also set its local rank.
fn pmi_rank() -> Option<String> {
    variable("PMI_RANK").filter(|_| !is_slurm_shell() || variable("MPI_LOCALRANKID").is_some())
}
