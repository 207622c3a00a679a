//! Links the worker statically, so that it runs on any Linux box, under plain `cargo build` and `cargo install`.
//!
//! `+crt-static` would need RUSTFLAGS or `--target`. Instead, linker scripts named like the shared libraries that
//! rustc asks for send the linker to their static forms.

use std::{env, error::Error, fs, path::Path, process::Command};

const STAND_INS: &[(&str, &str)] = &[
    ("libgcc_s.so", "GROUP(-l:libgcc_eh.a -l:libgcc.a)"),
    ("libc.so", "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)"),
    ("libm.so", "INPUT(-l:libm.a)"),
    // Separate libraries before glibc 2.34, and empty archives since.
    ("libpthread.so", "INPUT(-l:libpthread.a)"),
    ("libdl.so", "INPUT(-l:libdl.a)"),
    ("librt.so", "INPUT(-l:librt.a)"),
    ("libutil.so", "INPUT(-l:libutil.a)"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let already_static = env::var("CARGO_CFG_TARGET_FEATURE")
        .unwrap_or_default()
        .contains("crt-static");
    if env::var("CARGO_CFG_TARGET_ENV")? != "gnu" || already_static {
        return Ok(());
    }
    let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    // The compiler answers with a whole path only if it has the file.
    if !Command::new(linker)
        .arg("-print-file-name=libc.a")
        .output()?
        .stdout
        .starts_with(b"/")
    {
        return Err(
            "the worker is linked statically and needs libc.a; install libc6-dev or glibc-static"
                .into(),
        );
    }
    let folder = Path::new(&env::var("OUT_DIR")?).join("static");
    fs::create_dir_all(&folder)?;
    for (name, script) in STAND_INS {
        fs::write(folder.join(name), script)?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    // The standard library names these only weakly, and without them starts each command with a slow `fork`.
    for symbol in [
        "gnu_get_libc_version",
        "posix_spawn_file_actions_addchdir_np",
    ] {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined={symbol}");
    }
    Ok(())
}
