//! One apply at a time in a folder, whichever session or Gateway it comes from.
//!
//! The lock is the kernel's, on the folder itself, so it leaves no file behind and ends with a crash. The folders above
//! are locked shared, so that an apply to a folder also waits for one to a folder inside it.

use std::{
    fs::{File, TryLockError},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use outrigger_workspace::At;

use crate::{Error, Result, job::Job};

/// Longer than the largest apply takes.
const PATIENCE: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_millis(10);

/// Held until it is dropped.
pub struct FolderLock {
    _held: Vec<File>,
}

impl FolderLock {
    /// Where the folder's file system has no such locks, as NFS has not, `fallback` is locked in its place.
    pub fn take(folder: &Path, fallback: &Path, job: &Job) -> Result<Self> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let locked = match Self::try_take(folder) {
                Err(TryLockError::Error(_)) => Self::try_take(fallback),
                locked => locked,
            };
            match locked {
                Ok(lock) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Ok(Err(error).at("lock", folder)?),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    return Err(Error::Locked(folder.into()));
                }
                Err(TryLockError::WouldBlock) => {
                    job.check()?;
                    thread::sleep(RETRY);
                }
            }
        }
    }

    fn try_take(folder: &Path) -> Result<Self, TryLockError> {
        let own = File::open(folder).map_err(TryLockError::Error)?;
        own.try_lock()?;
        let mut held = vec![own];
        // No apply can hold a folder that cannot be opened or locked.
        for above in folder
            .ancestors()
            .skip(1)
            .filter_map(|above| File::open(above).ok())
        {
            match above.try_lock_shared() {
                Ok(()) => held.push(above),
                Err(TryLockError::WouldBlock) => return Err(TryLockError::WouldBlock),
                Err(TryLockError::Error(_)) => {}
            }
        }
        Ok(Self { _held: held })
    }
}
