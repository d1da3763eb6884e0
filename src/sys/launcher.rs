//! This process's place in a job started by mpirun or srun.

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A batch script has SLURM_PROCID too, but only a task of srun has a step.
fn slurm_step() -> Option<String> {
    let step =
        variable("SLURM_STEP_ID").filter(|step| step.parse::<i32>().is_ok_and(|step| step >= 0))?;
    Some(format!("{}.{step}", variable("SLURM_JOB_ID")?))
}

/// MPI's variables come first: under Slurm, all of mpirun's ranks on a host share a SLURM_PROCID.
pub fn rank() -> Option<u64> {
    let mpi = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]
        .into_iter()
        .find_map(variable);
    mpi.or_else(|| slurm_step().and(variable("SLURM_PROCID")))?
        .parse()
        .ok()
}

/// A name that all ranks of this launch share.
pub fn job() -> Option<String> {
    variable("PMIX_NAMESPACE").or_else(slurm_step)
}
