//! Arguments of the form `name=value`. Only the Gateway writes them, so they need no help text.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    str::FromStr,
};

use anyhow::{Context, ensure};

pub struct Options(Vec<OsString>);

impl Options {
    pub fn parse(args: Vec<OsString>) -> anyhow::Result<Self> {
        ensure!(
            args.iter().all(|arg| arg.as_bytes().contains(&b'=')),
            "each argument must be name=value"
        );
        Ok(Self(args))
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &OsStr> {
        self.0
            .iter()
            .filter_map(|arg| {
                arg.as_bytes()
                    .strip_prefix(name.as_bytes())?
                    .strip_prefix(b"=")
            })
            .map(OsStr::from_bytes)
    }

    pub fn required(&self, name: &'static str) -> anyhow::Result<&OsStr> {
        self.all(name)
            .next()
            .with_context(|| format!("{name}= is missing"))
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> anyhow::Result<Option<T>> {
        let parse = |value: &OsStr| value.to_str()?.parse().ok();
        self.all(name)
            .next()
            .map(|value| parse(value).with_context(|| format!("{name}= is not a number")))
            .transpose()
    }
}
