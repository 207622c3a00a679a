//! Turning wanted chunks into frames, reusing stored frames where that is possible.

use std::collections::HashSet;

use super::{ChunkStore, FrameNumber};
use crate::{
    ChunkId, ChunkSource, Result,
    frame::{EmitFrame, FramePacker, TARGET_FRAME_BYTES},
    parallel,
};

/// About one frame's worth of work.
enum Shipment {
    /// A frame that goes just as it is stored.
    Stored(FrameNumber),
    /// Chunks that must be read and compressed.
    Loose(Vec<ChunkId>),
}

/// Emits the `wanted` chunks in about that order, and returns how many of them neither `store` nor
/// `fallback` has. `wanted` must list each chunk only once.
///
/// A stored frame goes as it is only if all of it is wanted, so nothing else is ever disclosed.
pub fn ship(
    wanted: &[ChunkId],
    store: &ChunkStore,
    fallback: &dyn ChunkSource,
    emit: EmitFrame<'_>,
) -> Result<usize> {
    let shipments = plan_shipments(wanted, store)?;
    let source = [store as &dyn ChunkSource, fallback];
    let missing_counts = parallel::map(&shipments, |shipment| match shipment {
        Shipment::Stored(number) => {
            emit(store.read_frame(*number)?)?;
            Ok(0)
        }
        Shipment::Loose(chunks) => pack(chunks, &source, emit),
    })?;
    Ok(missing_counts.iter().sum())
}

/// Groups the chunks into shipments, each placed where its first chunk is in `wanted`.
fn plan_shipments(wanted: &[ChunkId], store: &ChunkStore) -> Result<Vec<Shipment>> {
    let reusable = store.frames_within(wanted)?;
    let mut planned_frames = HashSet::new();
    let mut shipments = Vec::new();
    // The loose shipment that is being filled. It starts as if full, so the first chunk opens one.
    let mut open_position = 0;
    let mut open_bytes = TARGET_FRAME_BYTES;

    for chunk in wanted {
        if let Some(number) = store.frame_of(chunk)
            && reusable.contains(&number)
        {
            if planned_frames.insert(number) {
                shipments.push(Shipment::Stored(number));
            }
            continue;
        }
        if open_bytes >= TARGET_FRAME_BYTES {
            open_position = shipments.len();
            open_bytes = 0;
            shipments.push(Shipment::Loose(Vec::new()));
        }
        if let Shipment::Loose(chunks) = &mut shipments[open_position] {
            chunks.push(*chunk);
            open_bytes += chunk.size() as u64;
        }
    }
    Ok(shipments)
}

/// Emits the chunks that the source has, and returns how many it lacks.
fn pack(chunks: &[ChunkId], source: &dyn ChunkSource, emit: EmitFrame<'_>) -> Result<usize> {
    let mut packer = FramePacker::new(emit);
    let mut missing = 0;
    for chunk in chunks {
        match source.read(chunk)? {
            Some(data) => packer.add(*chunk, &data)?,
            None => missing += 1,
        }
    }
    packer.flush()?;
    Ok(missing)
}
