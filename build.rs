use std::path::PathBuf;

fn main() {
    let files = ["inline.c", "loader.c"].map(|name| format!("src/device/backends/verbs/{name}"));
    for file in &files {
        println!("cargo::rerun-if-changed={file}");
    }
    cc::Build::new()
        .files(files)
        .warnings(true)
        .compile("mrbench_verbs");
    build_library("plugin.so", &["src/lab/plugin.c".into()], "");
    build_library("plugin-7.so", &["src/lab/plugin.c".into()], "-DAPI_7");
    println!("cargo::rerun-if-changed=src/trace/record/recorder.h");
    let recorder =
        ["modules", "calls", "stack", "log"].map(|name| format!("src/trace/record/{name}.c"));
    // It must call nothing that recorder.h does not allow, and bind nothing while a call is traced.
    let flags = "-fvisibility=hidden -fasynchronous-unwind-tables -fno-builtin -fno-stack-protector -U_FORTIFY_SOURCE -Wl,-z,now";
    if matches!(
        std::env::var("CARGO_CFG_TARGET_ARCH").as_deref(),
        Ok("x86_64" | "aarch64")
    ) {
        build_library("recorder.so", &recorder, flags);
    } else {
        std::fs::write(output("recorder.so"), "").expect("cargo makes the folder");
    }
}

fn output(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it")).join(name)
}

/// A shared library, which the program carries as bytes.
fn build_library(name: &str, sources: &[String], flags: &str) {
    for source in sources {
        println!("cargo::rerun-if-changed={source}");
    }
    let mut compiler = cc::Build::new().opt_level(2).get_compiler().to_command();
    compiler
        .args(["-shared", "-fPIC", "-s"])
        .args(sources)
        .args(flags.split_whitespace());
    let status = compiler.arg("-o").arg(output(name)).status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cannot build {name}"
    );
}
