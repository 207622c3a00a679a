//! Links the worker statically, so that it runs on any Linux box, under plain `cargo build` and
//! `cargo install`.
//!
//! `+crt-static` would need RUSTFLAGS or `--target`. Instead, linker scripts that are named like
//! the shared libraries that rustc asks for send the linker to their static forms.

use std::{env, error::Error, fs, io, path::Path, process::Command};

/// The name of each shared library, and the script that stands in for it.
const LINKER_SCRIPTS: &[(&str, &str)] = &[
    ("libgcc_s.so", "GROUP(-l:libgcc_eh.a -l:libgcc.a)"),
    ("libc.so", "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)"),
    ("libm.so", "INPUT(-l:libm.a)"),
    // Separate libraries before glibc 2.34, and empty archives since.
    ("libpthread.so", "INPUT(-l:libpthread.a)"),
    ("libdl.so", "INPUT(-l:libdl.a)"),
    ("librt.so", "INPUT(-l:librt.a)"),
    ("libutil.so", "INPUT(-l:libutil.a)"),
];

/// The standard library names these only weakly, and without them starts each command with a slow
/// `fork`.
const WEAK_SYMBOLS: [&str; 2] = [
    "gnu_get_libc_version",
    "posix_spawn_file_actions_addchdir_np",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    let is_already_static = features.contains("crt-static");
    if env::var("CARGO_CFG_TARGET_ENV")? != "gnu" || is_already_static {
        return Ok(());
    }
    if !has_static_libc()? {
        return Err(
            "the worker is linked statically and needs libc.a; install libc6-dev or glibc-static"
                .into(),
        );
    }

    let folder = Path::new(&env::var("OUT_DIR")?).join("static");
    fs::create_dir_all(&folder)?;
    for (name, script) in LINKER_SCRIPTS {
        fs::write(folder.join(name), script)?;
    }

    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    for symbol in WEAK_SYMBOLS {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined={symbol}");
    }
    Ok(())
}

fn has_static_libc() -> io::Result<bool> {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let output = Command::new(linker)
        .arg("-print-file-name=libc.a")
        .output()?;
    // The compiler answers with a whole path only if it has the file.
    Ok(output.stdout.starts_with(b"/"))
}
