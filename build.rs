fn main() {
    println!("cargo::rerun-if-changed=src/device/inline.c");
    cc::Build::new()
        .file("src/device/inline.c")
        .warnings(true)
        .compile("mrbench_inline");
}
