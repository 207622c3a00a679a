//! Length-delimited messages on a plain byte stream, as `Hello` and `Handover` travel.

use std::io::{Error, ErrorKind, Result};

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Far above a handover's few paths, and small enough to take from a hostile peer.
const MAX_BYTES: usize = 256 << 10;
/// The varint bytes that any allowed length fits in.
const MAX_PREFIX: usize = 3;

pub async fn write(to: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> Result<()> {
    to.write_all(&message.encode_length_delimited_to_vec())
        .await?;
    to.flush().await
}

/// Reads one message, and no byte beyond it.
pub async fn read<M: Message + Default>(from: &mut (impl AsyncRead + Unpin)) -> Result<M> {
    let mut prefix = vec![from.read_u8().await?];
    while prefix.len() < MAX_PREFIX && prefix.last().is_some_and(|byte| byte & 0x80 != 0) {
        prefix.push(from.read_u8().await?);
    }
    let length = prost::decode_length_delimiter(&prefix[..])
        .ok()
        .filter(|&length| length <= MAX_BYTES);
    let too_long = || {
        Error::new(
            ErrorKind::InvalidData,
            format!("the message is over {MAX_BYTES} bytes"),
        )
    };
    let mut bytes = vec![0; length.ok_or_else(too_long)?];
    from.read_exact(&mut bytes).await?;
    M::decode(&bytes[..]).map_err(|error| Error::new(ErrorKind::InvalidData, error))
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
