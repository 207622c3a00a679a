//! One apply at a time in a folder, whichever session or Gateway it comes from.
//!
//! The lock is the kernel's, on the folder itself, so it leaves no file behind and ends with a
//! crash. The folders above are locked shared, so that an apply to a folder also waits for one to a
//! folder inside it.

use std::{
    fs::{File, TryLockError},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use outrigger_workspace::IoContext;

use crate::{Error, Result, job::AnchorJob};

/// Longer than the largest apply takes.
const TIMEOUT: Duration = Duration::from_mins(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// The lock on a folder. It is held until it is dropped.
pub struct FolderLock {
    _held: Vec<File>,
}

impl FolderLock {
    /// Waits for the lock. Where the folder's file system has no such locks, as with NFS,
    /// `fallback` is locked in its place.
    pub fn take(folder: &Path, fallback: &Path, job: &AnchorJob) -> Result<Self> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let locked = match Self::try_take(folder) {
                Err(TryLockError::Error(_)) => Self::try_take(fallback),
                locked => locked,
            };
            match locked {
                Ok(lock) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Ok(Err(error).at("lock", folder)?),
                Err(TryLockError::WouldBlock) => {}
            }

            if Instant::now() > deadline {
                return Err(Error::Locked(folder.into()));
            }
            job.check_cancelled()?;
            thread::sleep(RETRY_INTERVAL);
        }
    }

    fn try_take(folder: &Path) -> Result<Self, TryLockError> {
        let exclusive = File::open(folder).map_err(TryLockError::Error)?;
        exclusive.try_lock()?;

        // A folder above that cannot be opened or locked is passed over, since no apply can hold
        // it.
        let mut held = vec![exclusive];
        for above in folder.ancestors().skip(1) {
            let Ok(shared) = File::open(above) else {
                continue;
            };
            match shared.try_lock_shared() {
                Ok(()) => held.push(shared),
                Err(TryLockError::WouldBlock) => return Err(TryLockError::WouldBlock),
                Err(TryLockError::Error(_)) => {}
            }
        }
        Ok(Self { _held: held })
    }
}
