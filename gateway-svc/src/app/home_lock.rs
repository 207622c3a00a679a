//! Keeping a home to one Gateway at a time, and to its own user.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
};

use gateway_config::home::Home;

use super::error::Error;

const OWNER_ONLY: u32 = 0o700;

/// The lock on a home. The kernel releases it however this process ends.
pub(super) struct HomeLock {
    _file: File,
}

impl HomeLock {
    /// Makes the home if need be, makes it private, and locks it.
    pub fn acquire(home: &Home) -> Result<Self, Error> {
        let file = open_lock_file(home).map_err(|source| Error::in_home(&home.data, source))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked {
                home: home.data.clone(),
            }),
            Err(TryLockError::Error(source)) => Err(Error::in_home(&home.lock_file(), source)),
        }
    }
}

fn open_lock_file(home: &Home) -> io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY)
        .create(&home.data)?;
    // The folder may have existed already, with wider permissions.
    fs::set_permissions(&home.data, Permissions::from_mode(OWNER_ONLY))?;
    File::options()
        .create(true)
        .append(true)
        .open(home.lock_file())
}
