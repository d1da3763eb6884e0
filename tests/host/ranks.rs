//! Under the launchers of clusters.

use crate::common::*;

#[test]
fn ranks_under_mpirun_get_a_folder_each() {
    let dir = Scratch::new();
    let launch = |out: &[&str]| {
        let mut mpirun = dir.command("mpirun");
        mpirun.args([
            "--allow-run-as-root",
            "--oversubscribe",
            "--host",
            "localhost:4",
            "-n",
            "4",
        ]);
        mpirun.args(["--mca", "oob_tcp_if_include", "lo", MRBENCH]);
        Done::of(
            mpirun
                .args([
                    "-q", "-d", "io_uring", "-s", "4K,1M", "--modes", "plain", "--rounds", "2",
                ])
                .args(out),
        )
    };
    launch(&["-o", "job"]).exits(0);
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for rank in 0..4 {
        assert_eq!(
            dir.environment(&format!("job/{}-rank{rank}", host.trim()))["rank"],
            rank.to_string()
        );
    }
    launch(&["-o", "job"]).exits(2).says("already holds a run");
    launch(&[]).exits(0);
    assert_eq!(std::fs::read_dir(dir.path("results")).unwrap().count(), 1);
    // One stall among the other tests would make a rank look slower.
    let summary = dir.read(&format!("job/{}-rank0/summary.csv", host.trim()));
    for job in runs_in(dir.path("results").to_str().unwrap())
        .into_iter()
        .chain([dir.path("job")])
    {
        for run in runs_in(job.to_str().unwrap()) {
            std::fs::write(run.join("summary.csv"), &summary).unwrap();
        }
    }
    dir.mrbench("fleet results --threshold 10000")
        .exits(0)
        .prints("0 of 4 runs");

    std::fs::remove_dir_all(dir.path(&format!("job/{}-rank3", host.trim()))).unwrap();
    let missing = "had 4 ranks, but there are runs of only 3";
    dir.mrbench("fleet job --threshold 10000")
        .exits(0)
        .says(missing);
    dir.mrbench("fleet job --threshold 10000 --strict")
        .exits(1)
        .prints(missing);
}

#[test]
fn each_launcher_is_known_and_an_interactive_shell_is_no_rank() {
    let dir = Scratch::new();
    let srun = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1";
    let shell =
        format!("{srun} SLURM_PTY_PORT=9 PMIX_NAMESPACE=slurm.pmix.7.0 PMIX_RANK=1 PMI_RANK=1");
    let cases = [
        (srun.into(), "1"),
        ("PALS_RANKID=2".into(), "2"),
        ("FLUX_TASK_RANK=3".into(), "3"),
        ("MV2_COMM_WORLD_RANK=4".into(), "4"),
        (format!("{srun} RANK=5 LOCAL_RANK=0"), "5"),
        ("RANK=5".into(), ""),
        (format!("{shell} OMPI_COMM_WORLD_RANK=6"), "6"),
        (format!("{shell} PMI_RANK=7 MPI_LOCALRANKID=0"), "7"),
        (shell, ""),
    ];
    for (variables, rank) in cases {
        let mut command =
            dir.mrbench_command("-q -d io_uring -s 1 --rounds 1 -n 1 -o run --force --format json");
        command.envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
        let run = &Done::of(&mut command).exits(0).json()["runs"][0];
        assert_eq!(run["environment"]["rank"], rank, "{variables}");
        assert_eq!(run["folder"] == "run", rank.is_empty());
    }
}

#[test]
fn mpichs_ranks_share_a_folder() {
    let dir = Scratch::new();
    let proxy = format!(
        "for rank in 0 1; do PMI_RANK=$rank MPI_LOCALRANKID=$rank {MRBENCH} -q -d io_uring -s 1 --rounds 1; done; true"
    );
    Done::of(
        dir.command("sh")
            .args(["-c", &proxy, "--control-port", "login:4711"]),
    )
    .exits(0);
    assert_eq!(
        std::fs::read_dir(dir.path("results/job-mpich-login_4711"))
            .unwrap()
            .count(),
        2
    );
}
