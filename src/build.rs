//! Cargo's build script. On Linux it links a debug build at a fixed address.
//!
//! The tests start the program many thousands of times, and relocating a debug build takes more than half of
//! each start. A release build stays position-independent.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    let is = |name: &str, value: &str| env::var(name).is_ok_and(|found| found == value);
    if is("PROFILE", "debug") && is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
