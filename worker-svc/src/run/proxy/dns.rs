//! The part of DNS that a stub server needs: reading one question, and answering it (RFC 1035).

use std::net::Ipv4Addr;

/// The most that a question over UDP may take.
pub const MAX_PACKET_BYTES: usize = 512;

const HEADER_BYTES: usize = 12;
const MAX_LABEL_BYTES: usize = 63;
const MAX_NAME_BYTES: usize = 255;
/// The type `A` and the class `IN`, as they follow a name.
const IPV4_ADDRESS: [u8; 4] = [0, 1, 0, 1];
/// Stands for the name in the question, which follows the header.
const ASKED_NAME: [u8; 2] = [0xc0, 12];
/// A list can change when set-up ends, so no answer may be kept.
const TIME_TO_LIVE: u32 = 0;

// Bits of the header's third byte.
const IS_RESPONSE: u8 = 0x80;
const OPCODE: u8 = 0x78;
const IS_AUTHORITATIVE: u8 = 0x04;
const RECURSION_DESIRED: u8 = 0x01;
// Its fourth byte has this bit and a response code.
const RECURSION_AVAILABLE: u8 = 0x80;
const NO_ERROR: u8 = 0;
const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

/// A query with one question.
pub struct Query {
    /// In lower case, with no final dot. A byte that no host name has is replaced by `?`.
    pub name: String,
    /// The header and the question, which a response repeats.
    head: Vec<u8>,
}

/// What is known of a name.
#[derive(Clone, Copy)]
pub enum Answer {
    /// It has this address, and no record of any other type.
    Address(Ipv4Addr),
    NoSuchName,
    /// Asking again later may help.
    Failure,
}

impl Query {
    /// `None` for anything but a standard query with one whole question.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (header, mut rest) = packet.split_at_checked(HEADER_BYTES)?;
        let is_standard_query = header[2] & (IS_RESPONSE | OPCODE) == 0;
        if !is_standard_query || header[4..6] != [0, 1] {
            return None;
        }

        let mut labels = Vec::new();
        loop {
            let (&length, tail) = rest.split_first()?;
            let (label, tail) = tail.split_at_checked(length.into())?;
            rest = tail;
            match label.len() {
                0 => break,
                1..=MAX_LABEL_BYTES => labels.push(label_text(label)),
                _ => return None,
            }
        }

        let name_end = packet.len() - rest.len();
        if name_end - HEADER_BYTES > MAX_NAME_BYTES {
            return None;
        }
        Some(Self {
            name: labels.join("."),
            head: packet.get(..name_end + IPV4_ADDRESS.len())?.to_vec(),
        })
    }

    pub fn response(&self, answer: Answer) -> Vec<u8> {
        let code = match answer {
            Answer::Address(_) => NO_ERROR,
            Answer::NoSuchName => NO_SUCH_NAME,
            Answer::Failure => SERVER_FAILURE,
        };
        let mut packet = self.head.clone();
        packet[2] = IS_RESPONSE | IS_AUTHORITATIVE | (packet[2] & RECURSION_DESIRED);
        packet[3] = RECURSION_AVAILABLE | code;
        // These count the answers, the authorities and the additional records.
        packet[6..HEADER_BYTES].fill(0);

        if let Answer::Address(address) = answer
            && self.head.ends_with(&IPV4_ADDRESS)
        {
            packet[7] = 1;
            packet.extend(ASKED_NAME);
            packet.extend(IPV4_ADDRESS);
            packet.extend(TIME_TO_LIVE.to_be_bytes());
            packet.extend([0, 4]);
            packet.extend(address.octets());
        }
        packet
    }
}

fn label_text(label: &[u8]) -> String {
    let characters = label.iter().map(|&byte| {
        if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
            char::from(byte.to_ascii_lowercase())
        } else {
            '?'
        }
    });
    characters.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASKS_IPV4: &[u8] = b"id\x01\x20\0\x01\0\0\0\0\0\x01\x01A\x04Test\0\0\x01\0\x01";
    const EDNS_RECORD: &[u8] = b"\0\0\x29\x04\xd0\0\0\0\0\0\0";
    const ADDRESS: Answer = Answer::Address(Ipv4Addr::new(127, 54, 0, 1));

    #[test]
    fn a_response_repeats_the_question_as_it_was_spelled() {
        let query = Query::parse(&[ASKS_IPV4, EDNS_RECORD].concat()).unwrap();
        assert_eq!(query.name, "a.test");
        assert_eq!(
            query.response(ADDRESS),
            b"id\x85\x80\0\x01\0\x01\0\0\0\0\x01A\x04Test\0\0\x01\0\x01\
              \xc0\x0c\0\x01\0\x01\0\0\0\0\0\x04\x7f\x36\0\x01"
        );
        assert_eq!(
            query.response(Answer::NoSuchName),
            b"id\x85\x83\0\x01\0\0\0\0\0\0\x01A\x04Test\0\0\x01\0\x01"
        );
    }

    #[test]
    fn a_name_with_an_address_has_no_record_of_another_type() {
        let asks_ipv6 = b"id\x01\0\0\x01\0\0\0\0\0\0\x01a\0\0\x1c\0\x01";
        assert_eq!(
            Query::parse(asks_ipv6).unwrap().response(ADDRESS),
            b"id\x85\x80\0\x01\0\0\0\0\0\0\x01a\0\0\x1c\0\x01"
        );
    }

    #[test]
    fn a_damaged_packet_is_dropped_or_gives_a_plain_name() {
        for length in 0..ASKS_IPV4.len() {
            assert!(Query::parse(&ASKS_IPV4[..length]).is_none(), "{length}");
        }
        for index in 0..ASKS_IPV4.len() {
            for byte in 0..=u8::MAX {
                let mut packet = ASKS_IPV4.to_vec();
                packet[index] = byte;
                let Some(query) = Query::parse(&packet) else {
                    continue;
                };
                assert!(query.name.bytes().all(|byte| byte.is_ascii_graphic()));
                assert!(Query::parse(&query.response(ADDRESS)).is_none());
            }
        }
    }
}
