//! Open folders, and the file systems that hold them.

use std::{
    ffi::CStr,
    fs::File,
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

use rustix::fs::{FallocateFlags, FileType, OFlags, RawDir, fallocate, fstatfs, fstatvfs, syncfs};

/// Opens a folder only to look up names in it, which needs no permission to read it.
pub const LOOKUP_ONLY: OFlags = OFlags::PATH;

/// Holds about a thousand names, so most folders are read in one system call.
const ENTRY_BUFFER_BYTES: usize = 32 << 10;

/// The `statfs` numbers of the file systems that update a folder's times whenever its names change.
const FILE_SYSTEMS_THAT_STAMP_FOLDERS: [u32; 7] = [
    0xEF53,      // ext4
    0x5846_5342, // XFS
    0x9123_683E, // Btrfs
    0x2FC1_2FC1, // ZFS
    0xF2F5_2010, // F2FS
    0x0102_1994, // tmpfs
    0x794C_7630, // overlayfs
];

/// A short path to an open file or folder. It is valid in this process while `file` stays open.
pub fn descriptor_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Calls `visit` with the name and type of each entry, from the folder's current position on.
///
/// It allocates nothing. The entries include `.` and `..`, and some file systems give every type as
/// [`FileType::Unknown`].
pub fn for_each_entry(
    folder: impl AsFd,
    mut visit: impl FnMut(&CStr, FileType),
) -> rustix::io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); ENTRY_BUFFER_BYTES];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        visit(entry.file_name(), entry.file_type());
    }
    Ok(())
}

/// Whether the folder's file system is known to update a folder's times whenever its names change.
/// Some network and FUSE file systems do not.
pub fn stamps_folders(folder: impl AsFd) -> bool {
    let Ok(file_system) = fstatfs(folder) else {
        return false;
    };
    // The field's width and sign differ between architectures.
    let number = i128::from(file_system.f_type) as u32;
    FILE_SYSTEMS_THAT_STAMP_FOLDERS.contains(&number)
}

/// Flushes everything on the file system that holds `file` to its disk.
pub fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(syncfs(file)?)
}

/// Gives a file disk blocks for its first `length` bytes, without writing them. After a failure the
/// file may have grown part of the way.
pub fn allocate(file: &File, length: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::empty(), 0, length)?)
}

/// The size of the file system that holds `file`, in bytes.
pub fn file_system_size(file: &File) -> io::Result<u64> {
    let found = fstatvfs(file)?;
    Ok(found.f_blocks.saturating_mul(found.f_frsize))
}
