//! Arguments of the form `name=value`. Only the Gateway writes them, so they need no help text.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    str::FromStr,
};

use anyhow::{Context, bail, ensure};

/// A command line of `name=value` arguments. A name may be repeated.
pub struct NamedArguments(Vec<OsString>);

impl NamedArguments {
    pub fn parse(args: &[OsString]) -> anyhow::Result<Self> {
        let are_all_named = args.iter().all(|arg| arg.as_bytes().contains(&b'='));
        ensure!(are_all_named, "each argument must be name=value");
        Ok(Self(args.to_vec()))
    }

    /// Every value with this name, in order.
    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &OsStr> {
        self.0.iter().filter_map(|arg| {
            let after_name = arg.as_bytes().strip_prefix(name.as_bytes())?;
            after_name.strip_prefix(b"=").map(OsStr::from_bytes)
        })
    }

    /// The first value with this name.
    pub fn get(&self, name: &'static str) -> Option<&OsStr> {
        self.all(name).next()
    }

    pub fn required(&self, name: &'static str) -> anyhow::Result<&OsStr> {
        self.get(name)
            .with_context(|| format!("{name}= is missing"))
    }

    /// `None` if the argument is not given.
    pub fn number<T: FromStr>(&self, name: &'static str) -> anyhow::Result<Option<T>> {
        let Some(value) = self.get(name) else {
            return Ok(None);
        };
        match value.to_string_lossy().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => bail!("{name}= is not a number"),
        }
    }
}
