//! The guest that these tests share. `serve.sh` is the other end.

use crate::common::*;
use std::io::Write;
use std::process::Stdio;
use std::sync::{LazyLock, Mutex, PoisonError};

/// The folder through which the guest gets its jobs. Whoever holds the lock has the guest.
static QUEUE: LazyLock<Mutex<Scratch>> = LazyLock::new(|| Mutex::new(boot()));

fn boot() -> Scratch {
    let queue = Scratch::new();
    queue.write("serve.sh", include_str!("serve.sh"));
    queue.write("prelude.sh", GUEST_PRELUDE);
    // A static is never dropped, so the lab is ended, and the queue removed, when this pipe closes.
    let script = r#"
        { "$0" lab "$@" --memory 7G --disk 160M -- sh serve.sh & echo $! >pid; wait; touch gone; } >log 2>&1 &
        read -r _; kill "$(cat pid)"; wait; rm -r "$PWD"
    "#;
    let mut command = queue.command("sh");
    command
        .args(["-c", script, MRBENCH])
        .args(shlex::split(QUICK_GUEST).unwrap())
        .args(std::env::var("MRBENCH_TEST_KERNEL").map(|kernel| format!("--kernel={kernel}")))
        .stdin(Stdio::piped());
    std::mem::forget(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    queue
}

/// Runs a script in `dir`, in the guest. It may change the guest's settings, which are then put
/// back, and may use the functions of `prelude.sh`.
#[track_caller]
pub fn run(dir: &Scratch, script: &str) {
    dir.write("job.sh", script);
    let queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
    queue.write("draft", dir.path("").as_os_str().as_encoded_bytes());
    std::fs::rename(queue.path("draft"), queue.path("next")).unwrap();
    wait_for("the guest", || {
        assert!(
            !queue.path("gone").exists(),
            "the guest has gone:\n{}",
            queue.read("log")
        );
        dir.path("job.done").exists().then_some(())
    });
    dir.step("job").exits(0);
}

/// The library folder of rdma-core 59 or later, as a word for the shell. None after saying that the test is skipped.
pub fn recent_rdma_core() -> Option<String> {
    let Ok(prefix) = std::env::var("MRBENCH_TEST_RDMA_CORE") else {
        assert!(std::env::var_os("CI").is_none(), "CI skips no lab test");
        // Written past the test harness's capture, so that it is seen.
        let message = b"SKIPPED: a test needs MRBENCH_TEST_RDMA_CORE; see scripts/test\n";
        std::io::stderr().write_all(message).unwrap();
        return None;
    };
    Some(shlex::try_quote(&format!("{prefix}/lib")).unwrap().into())
}
