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
    build_qemu_plugin();
}

/// A shared library, which the program carries as bytes.
fn build_qemu_plugin() {
    const SOURCE: &str = "src/lab/plugin.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let mut compiler = cc::Build::new().opt_level(2).get_compiler().to_command();
    compiler.args(["-shared", "-fPIC", "-s", SOURCE, "-o"]);
    let status = compiler.arg(folder.join("plugin.so")).status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cannot build {SOURCE}"
    );
}
