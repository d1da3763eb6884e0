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
    build_library("plugin.so", &["src/lab/plugin.c"], &[]);
    build_library("plugin-7.so", &["src/lab/plugin.c"], &["-DAPI_7"]);
    println!("cargo::rerun-if-changed=src/trace/record/recorder.h");
    build_library(
        "recorder.so",
        &[
            "src/trace/record/interpose.c",
            "src/trace/record/recorder.c",
        ],
        &[
            "-fvisibility=hidden",
            "-fasynchronous-unwind-tables",
            "-ldl",
            "-lpthread",
        ],
    );
}

/// A shared library, which the program carries as bytes.
fn build_library(name: &str, sources: &[&str], flags: &[&str]) {
    for source in sources {
        println!("cargo::rerun-if-changed={source}");
    }
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let mut compiler = cc::Build::new().opt_level(2).get_compiler().to_command();
    compiler
        .args(["-shared", "-fPIC", "-s"])
        .args(sources)
        .args(flags);
    let status = compiler.arg("-o").arg(folder.join(name)).status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cannot build {name}"
    );
}
