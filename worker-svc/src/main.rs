//! The worker: the one program that the Gateway puts on a box. People do not run it by hand.
//!
//! Each of these modules is one subcommand:
//!
//! - `run` is the agent loop, with its link to the Gateway.
//! - `workspace` serves the transfer of files.
//! - `setup` runs a profile's set-up command once.
//! - `probe` makes the box's half of the hygiene checks.
//! - `relay` joins a Unix socket to an SSH channel.
//! - `sandbox` makes and ends sandboxes on a host, and `accept` is the first process inside one.
//! - `limits` holds a sandbox to its limits. Its subcommand is `watchdog`.
//!
//! `arguments` and `socket` are helpers that several of them share.

mod accept;
mod arguments;
mod limits;
mod probe;
mod relay;
mod run;
mod sandbox;
mod setup;
mod socket;
mod workspace;

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let mut args = env::args_os().skip(1);
    let command = args.next().unwrap_or_default();
    let args = args.collect();

    let result = match command.to_str() {
        Some("run") => run::main(args),
        Some("workspace") => workspace::main(args),
        Some("accept") => accept::main(args),
        Some("relay") => relay::main(args),
        Some("probe") => probe::main(args),
        Some("sandbox") => sandbox::main(args),
        Some("setup") => {
            limits::wake_watchdog();
            setup::main(args)
        }
        Some("watchdog") => limits::watchdog::main(args),
        Some("--version") => {
            println!("worker-svc {}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
        _ => Err(anyhow::anyhow!(
            "gateway-svc starts this program on a box; see `gateway-svc --help`"
        )),
    };

    if let Err(error) = result {
        eprintln!("worker-svc: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
