//! `worker-svc probe look | reach CHECK=ADDRESS...`: the box's half of the hygiene checks.
//!
//! - `look` only reads, and also gives this build's hash.
//! - `reach` tries to connect to just the addresses that it is given.
//! - `finding` prints what they find.

mod finding;
mod look;
mod reach;

use std::ffi::OsString;

use anyhow::bail;

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    match &args[..] {
        [mode] if mode == "look" => look::look(),
        [mode, targets @ ..] if mode == "reach" => reach::reach(targets),
        _ => bail!("usage: worker-svc probe look | reach CHECK=ADDRESS..."),
    }
}
