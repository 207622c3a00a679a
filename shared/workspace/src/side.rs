//! The two ends of a transfer.

/// Where a tree or a repository lives.
#[derive(Clone, Copy, PartialEq)]
pub enum TransferSide {
    /// On the Gateway. A walk leaves out secrets and other repositories' metadata, and writes to a
    /// repository are flushed to disk.
    Gateway,
    /// On a box. A walk reports everything, and the Gateway decides what it takes.
    Box,
}
