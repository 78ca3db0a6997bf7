//! Links the program so that it starts quickly: at a fixed address, and with the C library built in.
//!
//! Every submit, supervisor and keeper is a start of it. Relocating tables and loading shared
//! libraries would cost each more time than its own work, and leave it those pages as private memory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The archives that stand in for the shared libraries which `std` names.
const ARCHIVES: [&str; 4] = ["libc.a", "libm.a", "libgcc.a", "libgcc_eh.a"];
const SHARED: [&str; 7] = ["c", "m", "dl", "rt", "util", "pthread", "gcc_s"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/build.rs");
    let variable = |name| env::var(name).map_err(io::Error::other);
    if !variable("TARGET")?.ends_with("-linux-gnu") {
        return Ok(());
    }
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // Code can be mapped in huge pages only if its place in the file is aligned as its address is.
    if variable("PROFILE")? == "release" {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,max-page-size=0x200000");
    }
    let linker = variable("RUSTC_LINKER").unwrap_or("cc".into());
    // Some distributions package the archives separately. Without them the program only starts slower.
    let Some(archives) = ARCHIVES.iter().map(|name| locate(&linker, name)).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };

    archives.iter().for_each(|path| println!("cargo::rerun-if-changed={path}"));

    // A package cannot ask for `crt-static`, and in `RUSTFLAGS` that breaks procedural macros. So the
    // linker is given a directory in which each library's name is a script that lists the archives.
    let dir = PathBuf::from(variable("OUT_DIR")?);
    let script = format!("GROUP({})", archives.iter().map(|path| format!("\"{path}\" ")).collect::<String>());
    SHARED.iter().try_for_each(|name| fs::write(dir.join(format!("lib{name}.a")), &script))?;
    println!("cargo::rustc-link-arg-bins=-L{}", dir.display());
    println!("cargo::rustc-link-arg-bins=-static");
    Ok(())
}

fn locate(linker: &str, archive: &str) -> Option<String> {
    let said = Command::new(linker).arg(format!("-print-file-name={archive}")).output().ok()?;
    let path = String::from_utf8(said.stdout).ok()?.trim_end().to_owned();
    Path::new(&path).is_absolute().then_some(path)
}
