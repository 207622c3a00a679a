//! `write`: gives a file exactly this content.

use serde::Deserialize;

use super::{Answer, Failure, desk::Desk};
use crate::{
    files::{Error, Parents},
    text::count,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    content: String,
}

pub fn run(desk: &Desk, Arguments { path, content }: Arguments) -> Answer {
    let failed = |error: Error| Failure::cannot("write", &path, error);
    if path.ends_with('/') {
        return Err(failed(Error::Folder));
    }
    let spot = desk.files.locate(path.as_ref(), Parents::Create).map_err(failed)?;
    spot.replace(content.as_bytes()).map_err(failed)?;
    let verb = if spot.size().is_some() { "Replaced" } else { "Created" };
    Ok(format!("{verb} {path} ({}).", count(content.len(), "byte", "bytes")).into())
}
