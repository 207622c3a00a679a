//! The git side of a workspace. Git itself reads objects, refs and indexes, so every format that it knows works; the
//! small files of our own repositories are written directly, which spares the hot paths a process each.

mod command;
mod index;
pub mod lfs;
mod repository;
mod staged_blobs;

pub use command::{Git, Run, read_all};
pub use index::{Index, Likeness, Stage};
pub use repository::{ASIDE, PENDING, Repository, Standing, quote_setting};
use sha1::{Digest, Sha1};
use sha2::Sha256;
pub use staged_blobs::Borrowed;

/// Whether text is an object id, which makes it safe as an argument and as part of a ref.
pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The id that git gives these bytes as a file.
pub fn blob_id(data: &[u8], sha256: bool) -> Vec<u8> {
    digest(&[format!("blob {}\0", data.len()).as_bytes(), data], sha256)
}

fn digest(parts: &[&[u8]], sha256: bool) -> Vec<u8> {
    fn with<D: Digest>(parts: &[&[u8]]) -> Vec<u8> {
        parts
            .iter()
            .fold(D::new(), |digest, part| digest.chain_update(part))
            .finalize()
            .to_vec()
    }
    if sha256 {
        with::<Sha256>(parts)
    } else {
        with::<Sha1>(parts)
    }
}
