//! Giving a file new content in one step, so that a full disk or a kill leaves the old content whole.

use std::{fs::File, io::Write};

use outrigger_protocol::ids::random_bytes;
use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid, fchmod, fchown, openat, renameat, unlinkat};

use super::{Error, Spot};

impl Spot {
    /// Creates or replaces the file. It keeps its mode, and its owner where the kernel allows.
    pub fn replace(&self, content: &[u8]) -> Result<(), Error> {
        let name = self.regular_name()?;
        // A rename would get past the missing permission. Root is held to it too, so that every site behaves alike.
        if self.stat.is_some_and(|stat| stat.st_mode & 0o222 == 0) {
            return Err(Error::ReadOnly);
        }
        let draft = format!(".{:016x}.tmp", u64::from_le_bytes(random_bytes()));
        let mode = Mode::from_raw_mode(if self.stat.is_some() { 0o600 } else { 0o666 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(self.folder(), &draft, flags, mode)?);
        let placed = self
            .fill(file, content)
            .and_then(|()| Ok(renameat(self.folder(), &draft, self.folder(), name)?));
        if placed.is_err() {
            unlinkat(self.folder(), &draft, AtFlags::empty()).ok();
        }
        placed
    }

    fn fill(&self, mut file: File, content: &[u8]) -> Result<(), Error> {
        file.write_all(content)?;
        if let Some(old) = &self.stat {
            // The owner first, because changing it clears the set-id bits.
            fchown(
                &file,
                Some(Uid::from_raw(old.st_uid)),
                Some(Gid::from_raw(old.st_gid)),
            )
            .ok();
            fchmod(&file, Mode::from_raw_mode(old.st_mode))?;
        }
        Ok(())
    }
}
