//! Links the program at a fixed address.
//!
//! Every supervisor and keeper is a copy of it. Position-independent, each would spend its start
//! relocating tables that it never uses, and keep those pages as private memory.

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
