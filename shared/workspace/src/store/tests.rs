//! Tests of the chunk store after crashes, damage and compaction.

use super::{record::HEADER_BYTES, *};
use crate::frame::FramePacker;

fn add(store: &ChunkStore, data: &[u8]) -> ChunkId {
    let emit = |frame| store.append(frame);
    let mut packer = FramePacker::new(&emit);
    packer.add(ChunkId::of(data), data).unwrap();
    packer.flush().unwrap();
    ChunkId::of(data)
}

/// The two ways that a crash can leave a file: ending at `cut`, or holding zeros from there on.
fn torn_and_zeroed(whole: &[u8], cut: usize) -> [Vec<u8>; 2] {
    let torn = whole[..cut].to_vec();
    let mut zeroed = torn.clone();
    zeroed.resize(whole.len(), 0);
    [torn, zeroed]
}

#[test]
fn a_tail_torn_or_zeroed_at_any_byte_loses_nothing_that_was_flushed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("content");
    let store = ChunkStore::open(&path).unwrap();
    let kept = add(&store, b"flushed");
    store.flush().unwrap();
    let durable = (store.size() - HEADER_BYTES) as usize;
    let torn = add(&store, b"not flushed");
    let whole = fs::read(&path).unwrap();

    for damaged in (durable..whole.len()).flat_map(|cut| torn_and_zeroed(&whole, cut)) {
        fs::write(&path, damaged).unwrap();
        let store = ChunkStore::open(&path).unwrap();
        assert!(!store.has(&torn));
        let later = add(&store, b"later");
        let store = ChunkStore::open(&path).unwrap();
        assert_eq!(store.read(&kept).unwrap().unwrap(), "flushed");
        assert_eq!(store.read(&later).unwrap().unwrap(), "later");
    }
}

#[test]
fn a_flipped_bit_anywhere_costs_at_most_its_own_frame_and_in_a_header_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("content");
    let store = ChunkStore::open(&path).unwrap();
    let mut stored = Vec::new();
    for text in ["first", "second", "third"] {
        let body = store.size() + HEADER_BYTES;
        let chunk = add(&store, text.as_bytes());
        stored.push((chunk, text, body..store.size()));
        store.flush().unwrap();
    }
    let whole = fs::read(&path).unwrap();

    for bit in 0..whole.len() * 8 {
        let mut damaged = whole.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        fs::write(&path, damaged).unwrap();
        add(&ChunkStore::open(&path).unwrap(), b"later");
        let store = ChunkStore::open(&path).unwrap();
        for (chunk, text, body) in &stored {
            match store.read(chunk).unwrap() {
                Some(data) => assert_eq!(data, text, "bit {bit}"),
                None => assert!(
                    body.contains(&(bit as u64 / 8)) && !store.has(chunk),
                    "bit {bit} lost {text}"
                ),
            }
        }
        assert!(store.has(&ChunkId::of(b"later")), "bit {bit}");
    }
}

#[test]
fn compaction_keeps_exactly_the_live_chunks() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("content");
    let store = ChunkStore::open(&path).unwrap();
    let dead = add(&store, b"dead");
    let live = add(&store, b"live");
    store.compact([live]).unwrap();
    let store = ChunkStore::open(&path).unwrap();
    assert!(!store.has(&dead));
    assert_eq!(store.read(&live).unwrap().unwrap(), "live");
}
