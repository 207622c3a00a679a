//! The Gateway's reserve of disk space: a file beside the database that holds nothing.
//!
//! Freeing space takes a few writes of its own. While a command that frees space is running, the
//! reserve gives up enough for each of them. Afterwards it takes back whatever room there is, ahead
//! of any other write, until it is whole again.

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Weak},
    time::Duration,
};

use outrigger_os::fs::{allocate, file_system_size};
use parking_lot::Mutex;

const FILE_NAME: &str = "reserve";
/// The reserve's size: this much, or this part of a small disk. Its blocks are allocated and never
/// written, so making it takes no time.
const FULL_BYTES: u64 = 32 << 20;
const PART_OF_DISK: u64 = 4;
/// The room that is made before each write. Whatever filled the disk may take it first, so the
/// reserve is not given up all at once.
const STEP_BYTES: u64 = 2 << 20;
/// The reserve grows back in steps that are at least this large.
const SMALLEST_REFILL_BYTES: u64 = 4096;
/// The unit in which `stat` counts blocks.
const BLOCK_BYTES: u64 = 512;
/// How often a reserve that is not whole looks for room, when nothing is being written.
const REFILL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reserve(Mutex<Option<ReserveFile>>);

struct ReserveFile {
    file: File,
    length: u64,
    full_length: u64,
    /// How many [`ReserveDraw`]s there are.
    draws: usize,
}

/// While this lives, writes may use the Gateway's reserve of disk space.
#[must_use = "the reserve closes again when this is dropped"]
pub struct ReserveDraw(Arc<Reserve>);

impl Reserve {
    /// Opens the reserve beside this database, and starts the task that refills it. The Gateway
    /// also works without one, so a failure is only logged.
    pub fn open(database: &Path) -> Arc<Self> {
        let path = database.with_file_name(FILE_NAME);
        let file = ReserveFile::open(&path).inspect_err(|error| {
            tracing::warn!(
                "cannot keep a reserve of space in {}: {error}",
                path.display()
            );
        });
        let reserve = Arc::new(Self(Mutex::new(file.ok())));
        tokio::spawn(refill_while_open(Arc::downgrade(&reserve)));
        reserve
    }

    /// Makes room at once, and before each write until the result is dropped.
    pub fn draw(self: &Arc<Self>) -> ReserveDraw {
        self.update(|reserve| reserve.draws += 1);
        ReserveDraw(self.clone())
    }

    /// Makes room if the reserve is being drawn on, and otherwise refills it. Usually it does neither.
    pub fn adjust(&self) {
        self.update(|_| {});
    }

    fn update(&self, change: impl FnOnce(&mut ReserveFile)) {
        let mut slot = self.0.lock();
        let Some(reserve) = &mut *slot else {
            return;
        };
        change(reserve);
        let adjusted = if reserve.draws > 0 {
            reserve.make_room()
        } else {
            reserve.refill()
        };
        if let Err(error) = adjusted {
            tracing::warn!("cannot keep a reserve of space: {error}");
            *slot = None;
        }
    }
}

impl Drop for ReserveDraw {
    fn drop(&mut self) {
        self.0.update(|reserve| reserve.draws -= 1);
    }
}

impl ReserveFile {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        let full_length = FULL_BYTES.min(file_system_size(&file)? / PART_OF_DISK);
        let found = file.metadata()?;
        // A restored backup may have holes in place of the file's blocks.
        let allocated = found.blocks() * BLOCK_BYTES;
        let length = if allocated < found.len() {
            0
        } else {
            found.len()
        };
        Ok(Self {
            file,
            length: length.min(full_length),
            full_length,
            draws: 0,
        })
    }

    /// Trying to allocate tells better than the disk's free space does, since it also meets a quota.
    fn make_room(&mut self) -> io::Result<()> {
        let length = self.length;
        if self.grow_to(length + STEP_BYTES)? {
            self.cut_to(length)
        } else {
            self.cut_to(length.saturating_sub(STEP_BYTES))
        }
    }

    fn refill(&mut self) -> io::Result<()> {
        let mut step = self.full_length - self.length;
        while self.length < self.full_length {
            if !self.grow_to(self.full_length.min(self.length + step))? {
                if step <= SMALLEST_REFILL_BYTES {
                    break;
                }
                step = (step / 2).next_multiple_of(SMALLEST_REFILL_BYTES);
            }
        }
        Ok(())
    }

    /// Gives false, and changes nothing, if there is not that much room.
    fn grow_to(&mut self, length: u64) -> io::Result<bool> {
        match allocate(&self.file, length) {
            Ok(()) => {
                self.length = length;
                Ok(true)
            }
            Err(error) if is_lack_of_room(&error) => self.cut_to(self.length).map(|()| false),
            Err(error) => Err(error),
        }
    }

    fn cut_to(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        self.length = length;
        Ok(())
    }
}

fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | Interrupted)
}

async fn refill_while_open(reserve: Weak<Reserve>) {
    loop {
        tokio::time::sleep(REFILL_INTERVAL).await;
        let Some(reserve) = reserve.upgrade() else {
            return;
        };
        reserve.adjust();
    }
}
