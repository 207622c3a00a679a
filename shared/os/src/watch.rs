//! Being told of changes in folders, through inotify.

use std::{
    ffi::CStr,
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use crate::fs::descriptor_path;

/// Holds a few hundred events.
const EVENT_BUFFER_BYTES: usize = 16 << 10;

/// Every event except those that reading causes.
const CHANGES: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS)
    .difference(WatchFlags::OPEN)
    .difference(WatchFlags::CLOSE_NOWRITE);

/// A queue of the changes in some folders. Dropping it can block for tens of milliseconds.
#[derive(Debug)]
pub struct FolderWatcher(OwnedFd);

/// Names one watched folder of a [`FolderWatcher`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct WatchId(i32);

/// One report from a [`FolderWatcher`].
#[derive(Clone, Copy, Debug)]
pub enum FolderEvent<'a> {
    /// The child of this name, which is not a folder, was made, changed, moved or removed.
    FileChanged(WatchId, &'a CStr),
    /// A watched folder changed itself, or a folder in it did.
    FolderChanged,
    /// The kernel ended a watch, usually because its folder was removed.
    WatchEnded(WatchId),
    /// The queue was full, so some events are lost.
    Overflowed,
}

impl FolderWatcher {
    /// Makes a queue that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self(queue))
    }

    /// Watches a folder and its direct children. A folder that is watched already keeps its id.
    pub fn add(&self, folder: impl AsFd) -> io::Result<WatchId> {
        let id = inotify::add_watch(&self.0, descriptor_path(&folder), CHANGES)?;
        Ok(WatchId(id))
    }

    /// Calls `visit` with at most `limit` queued events, without waiting for more. Returns whether
    /// it reached the end of the queue.
    pub fn drain(&self, limit: usize, mut visit: impl FnMut(FolderEvent<'_>)) -> bool {
        let mut buffer = [MaybeUninit::uninit(); EVENT_BUFFER_BYTES];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        for _ in 0..limit {
            match events.next() {
                Ok(event) => visit(classify(&event)),
                Err(error) => return error == Errno::AGAIN,
            }
        }
        false
    }
}

fn classify<'a>(event: &'a inotify::Event<'_>) -> FolderEvent<'a> {
    let flags = event.events();
    let watch = WatchId(event.wd());
    if flags.contains(ReadFlags::IGNORED) {
        return FolderEvent::WatchEnded(watch);
    }
    if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
        return FolderEvent::Overflowed;
    }
    match event.file_name() {
        Some(name) if !flags.contains(ReadFlags::ISDIR) => FolderEvent::FileChanged(watch, name),
        _ => FolderEvent::FolderChanged,
    }
}
