fn main() {
    println!("cargo::rerun-if-changed=src/device/backends/verbs/inline.c");
    cc::Build::new()
        .file("src/device/backends/verbs/inline.c")
        .warnings(true)
        .compile("mrbench_inline");
}
