//! Length-delimited messages on a plain byte stream, as `Hello` and `Handover` travel.

use std::io::{Error, ErrorKind, Result};

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The longest message. It is far above a handover's few paths, and small enough to take from a
/// hostile peer.
const MAX_MESSAGE_BYTES: usize = 256 << 10;
/// Any allowed length fits in a varint of this many bytes.
const MAX_PREFIX_BYTES: usize = 3;
/// Each byte of a varint but the last has this bit.
const VARINT_CONTINUES: u8 = 0x80;

/// Writes one message after its length, and flushes it.
pub async fn write(to: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> Result<()> {
    let bytes = message.encode_length_delimited_to_vec();
    to.write_all(&bytes).await?;
    to.flush().await
}

/// Reads one message, and no byte beyond it.
pub async fn read<M: Message + Default>(from: &mut (impl AsyncRead + Unpin)) -> Result<M> {
    let length = read_length(from).await?;
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await?;
    M::decode(&bytes[..]).map_err(|error| Error::new(ErrorKind::InvalidData, error))
}

async fn read_length(from: &mut (impl AsyncRead + Unpin)) -> Result<usize> {
    let mut prefix = Vec::new();
    while prefix.len() < MAX_PREFIX_BYTES {
        let byte = from.read_u8().await?;
        prefix.push(byte);
        if byte & VARINT_CONTINUES == 0 {
            break;
        }
    }

    match prost::decode_length_delimiter(&prefix[..]) {
        Ok(length) if length <= MAX_MESSAGE_BYTES => Ok(length),
        _ => Err(Error::new(
            ErrorKind::InvalidData,
            format!("the message is over {MAX_MESSAGE_BYTES} bytes"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::Hello;

    #[tokio::test]
    async fn reading_stops_at_the_end_of_the_message() {
        let hello = Hello {
            build_hash: "a".repeat(300),
            ..Hello::default()
        };
        let mut wire = Vec::new();
        write(&mut wire, &hello).await.unwrap();
        wire.extend(b"rest");
        let mut wire = &wire[..];
        assert_eq!(read::<Hello>(&mut wire).await.unwrap(), hello);
        assert_eq!(wire, b"rest");
    }

    #[tokio::test]
    async fn a_huge_length_is_refused_before_its_bytes_arrive() {
        for prefix in [&[0xff, 0xff, 0x7f][..], &[0xff; 9]] {
            assert_eq!(
                read::<Hello>(&mut &*prefix).await.unwrap_err().kind(),
                ErrorKind::InvalidData
            );
        }
    }
}
