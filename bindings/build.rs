use std::path::Path;

fn main() {
    // The ibverbs crate expects each enum in the form that it is given here.
    let bindings = bindgen::builder()
        .header_contents("verbs.h", "#include <infiniband/verbs.h>")
        .allowlist_item("_?ibv_.*")
        .bitfield_enum("ibv_(access_flags|qp_attr_mask|send_flags)")
        .constified_enum_module("ibv_(qp_type|qp_state|port_state|w[cr]_opcode|wc_status)")
        .prepend_enum_name(false)
        .derive_default(true)
        .formatter(bindgen::Formatter::None)
        .generate()
        .expect("install libibverbs-dev (rdma-core-devel under dnf), version 35 or later");
    let out = std::env::var_os("OUT_DIR").expect("cargo sets it");
    bindings
        .write_to_file(Path::new(&out).join("verbs.rs"))
        .expect("cargo's output folder is writable");
}
