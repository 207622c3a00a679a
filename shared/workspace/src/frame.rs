//! Frames: pieces compressed together. They are the unit both on the wire and in a [`Store`], so stored content is
//! sent without being compressed again.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use bytes::Bytes;
pub use outrigger_protocol::workspace::Frame;
use parking_lot::Mutex;

use crate::{
    At, Content, Error, Piece, Result, Source, Store,
    chunk::{FILES, PIECE_BYTES},
    parallel,
};

/// A frame is closed at this size: enough context for a good ratio, and quick to unpack for one piece.
pub const TARGET: u64 = 1 << 20;
/// The most that a frame holds before compression.
pub const MAX_RAW: u64 = TARGET + FILES.max as u64;
/// Bounds the list of a frame of tiny pieces.
pub const MAX_PIECES: usize = 8192;
/// zstd's default. Content is compressed once and may cross a slow link many times.
const LEVEL: i32 = 3;
/// About a tenth smaller, for three times the work.
const TIGHT_LEVEL: i32 = 6;
/// A shorter wait is not the wire's doing. Waits come in bursts, so some of their time is saved up.
const LONG_WAIT: Duration = Duration::from_millis(10);
const MAX_SPARE: Duration = Duration::from_millis(200);

/// Gathers pieces into frames for `emit`.
pub struct Packer<'a> {
    emit: &'a (dyn Fn(Frame) -> Result<()> + Sync),
    pieces: Vec<u8>,
    data: Vec<u8>,
    added: HashSet<Piece>,
}

impl<'a> Packer<'a> {
    pub fn new(emit: &'a (dyn Fn(Frame) -> Result<()> + Sync)) -> Self {
        Self {
            emit,
            pieces: Vec::new(),
            data: Vec::new(),
            added: HashSet::new(),
        }
    }

    pub fn add(&mut self, piece: Piece, data: &[u8]) -> Result<()> {
        if self.added.insert(piece) {
            self.pieces.extend(piece.0);
            self.data.extend_from_slice(data);
        }
        if self.data.len() as u64 >= TARGET || self.added.len() == MAX_PIECES {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.pieces.is_empty() {
            return Ok(());
        }
        let data = zstd::bulk::compress(&self.data, LEVEL);
        self.data.clear();
        self.added.clear();
        (self.emit)(Frame {
            pieces: std::mem::take(&mut self.pieces).into(),
            data: data.at("compress", "a frame")?.into(),
        })
    }
}

/// The joined bytes of a frame's pieces. Memory is bounded whatever the frame claims; hashes are not checked.
pub fn unpack(frame: &Frame) -> Result<Bytes> {
    let size = Content(&frame.pieces).size();
    let bounded = (1..=MAX_RAW).contains(&size)
        && frame.pieces.len().is_multiple_of(PIECE_BYTES)
        && frame.pieces.len() <= MAX_PIECES * PIECE_BYTES
        && frame.data.len() <= zstd::zstd_safe::compress_bound(size as usize);
    let data = bounded.then(|| zstd::bulk::decompress(&frame.data, size as usize));
    let data = data
        .and_then(Result::ok)
        .filter(|data| data.len() as u64 == size);
    data.map(Bytes::from)
        .ok_or(Error::Malformed("a frame of content"))
}

/// Checks that a frame holds exactly the pieces that it lists.
pub fn verify(frame: &Frame) -> Result<()> {
    let data = unpack(frame)?;
    let matches =
        |(piece, at): (Piece, u64)| Piece::of(&data[at as usize..][..piece.size()]) == piece;
    Content(&frame.pieces)
        .spans()
        .all(matches)
        .then_some(())
        .ok_or(Error::Malformed("content with a wrong hash"))
}

/// Emits the wanted pieces, each listed once, in about that order, and gives how many could not be found.
///
/// A stored frame goes as it is only if all of it is wanted, so nothing else is ever disclosed.
pub fn ship(
    wanted: &[Piece],
    store: &Store,
    elsewhere: &dyn Source,
    emit: &(dyn Fn(Frame) -> Result<()> + Sync),
) -> Result<usize> {
    enum Job {
        Stored(u32),
        Pack(Vec<Piece>),
    }
    let whole = store.frames_within(wanted)?;
    let mut jobs = Vec::new();
    let mut started = HashSet::new();
    let mut open = 0;
    let mut size = TARGET;
    for piece in wanted {
        if let Some(number) = store
            .frame_of(piece)
            .filter(|number| whole.contains(number))
        {
            jobs.extend(started.insert(number).then_some(Job::Stored(number)));
            continue;
        }
        if size >= TARGET {
            open = jobs.len();
            size = 0;
            jobs.push(Job::Pack(Vec::new()));
        }
        if let Job::Pack(pieces) = &mut jobs[open] {
            pieces.push(*piece);
            size += piece.size() as u64;
        }
    }
    let source = [store as &dyn Source, elsewhere];
    let missing = parallel::map(&jobs, |job| match job {
        Job::Stored(number) => emit(store.frame(*number)?).map(|()| 0),
        Job::Pack(pieces) => {
            let mut packer = Packer::new(emit);
            let mut missing = 0;
            for piece in pieces {
                match source.read(piece)? {
                    Some(data) => packer.add(*piece, &data)?,
                    None => missing += 1,
                }
            }
            packer.flush().map(|()| missing)
        }
    })?;
    Ok(missing.iter().sum())
}

/// Wraps a `send` that waits for the wire. As much time as that wastes goes into making later frames smaller.
pub fn tightening(
    send: impl Fn(Frame) -> Result<()> + Sync,
) -> impl Fn(Frame) -> Result<()> + Sync {
    let spare = Mutex::new(Duration::ZERO);
    move |mut frame| {
        let compresses = (frame.data.len() as u64) < Content(&frame.pieces).size() / 2;
        if compresses && !spare.lock().is_zero() {
            let began = Instant::now();
            let tight =
                zstd::bulk::compress(&unpack(&frame)?, TIGHT_LEVEL).at("compress", "a frame")?;
            frame.data = std::cmp::min_by_key(frame.data, tight.into(), Bytes::len);
            let mut spare = spare.lock();
            *spare = spare.saturating_sub(began.elapsed());
        }
        let began = Instant::now();
        send(frame)?;
        if began.elapsed() > LONG_WAIT {
            let mut spare = spare.lock();
            *spare = (*spare + began.elapsed()).min(MAX_SPARE);
        }
        Ok(())
    }
}

/// Each of the pieces that is not `had`, once, in order.
pub fn lacking(
    pieces: impl IntoIterator<Item = Piece>,
    had: impl Fn(&Piece) -> bool,
) -> Vec<Piece> {
    let mut seen = HashSet::new();
    pieces
        .into_iter()
        .filter(|piece| !had(piece) && seen.insert(*piece))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_long_wait_a_frame_is_smaller_and_holds_the_same() {
        let sent = Mutex::new(Vec::new());
        let emit = tightening(|frame| {
            std::thread::sleep(2 * LONG_WAIT);
            sent.lock().push(frame);
            Ok(())
        });
        let text = concat!(include_str!("walk/mod.rs"), include_str!("write/mod.rs")).as_bytes();
        let mut packer = Packer::new(&emit);
        (0..2)
            .try_for_each(|_| {
                packer
                    .add(Piece::of(text), text)
                    .and_then(|()| packer.flush())
            })
            .unwrap();
        let sent = sent.lock();
        assert!(sent[1].data.len() < sent[0].data.len());
        assert_eq!(unpack(&sent[1]).unwrap(), text);
    }
}
