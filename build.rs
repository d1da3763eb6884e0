fn main() {
    let files = ["inline.c", "loader.c"].map(|name| format!("src/device/backends/verbs/{name}"));
    for file in &files {
        println!("cargo::rerun-if-changed={file}");
    }
    cc::Build::new()
        .files(files)
        .warnings(true)
        .compile("mrbench_verbs");
}
