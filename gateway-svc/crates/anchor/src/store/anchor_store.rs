//! Reading an anchor's kept content, and mending it from the working files where the content file is damaged.

use std::io;

use bytes::Bytes;
use outrigger_workspace::{Error, Piece, Source, frame, path};

use super::{
    Result,
    job::Job,
    work::{Version, Work},
};

/// Every piece of every kept version. A piece that cannot be found is an error.
impl Source for Work {
    fn read(&self, piece: &Piece) -> outrigger_workspace::Result<Option<Bytes>> {
        if let Some(data) = self.content.read(piece)? {
            return Ok(Some(data));
        }
        if let Some(data) = self.borrowed().read(piece)? {
            return Ok(Some(data));
        }
        self.store_again_from_tree(piece)?;
        self.content
            .read(piece)?
            .map(Some)
            .ok_or_else(|| self.explain(Error::Missing))
    }
}

impl Work {
    /// Loads the baseline after storing its tables again. A scan gives the same tables, unless the anchor was edited.
    pub fn recover_baseline(&self, job: &Job) -> Result<Version> {
        self.keep(&self.look(self.standings()?, job)?.version)?;
        self.version(&self.ledger.baseline)
    }

    /// Kept content cannot change while it is read, so if any is missing, the content file is damaged.
    pub fn explain(&self, error: Error) -> Error {
        if !matches!(error, Error::Missing) {
            return error;
        }
        let advice = format!(
            "it is damaged. The session's latest files are still in {}; copy them from there, or restore the \
            Gateway's home from a backup",
            self.place.tree.display()
        );
        let path = path::show(path::bytes(&self.place.folder.join("content")));
        Error::Io {
            action: "read",
            path,
            source: io::Error::other(advice),
        }
    }

    /// Stores the lost piece from the working files, with every other that the baseline lacks.
    fn store_again_from_tree(&self, lost: &Piece) -> outrigger_workspace::Result<()> {
        let is_lost = |piece: &Piece| piece == lost || !self.has(piece);
        let files = self.baseline.manifest.locate(self.root.path(), is_lost);
        let wanted = frame::lacking(self.baseline.manifest.pieces(), |piece| {
            files.path(piece).is_none()
        });
        frame::ship(&wanted, &self.content, &files, &|frame| {
            self.content.append(frame)
        })
        .map(drop)
    }
}
