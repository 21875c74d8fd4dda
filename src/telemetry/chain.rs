//! Linking each line of an audit file to the one that this process wrote before it.

use std::io::{self, Write};

use sha2::{Digest, Sha256};

use crate::domain::random;

/// How a signed line ends, around its signature in hex.
pub const SIGNATURE: [&str; 2] = [r#","sig":""#, r#""}"#];

pub struct Chain {
    /// This writer's.
    id: String,
    /// How many lines it has written.
    length: u64,
    /// The digest of the last of them. Before the first, that of the file's last line.
    head: Option<[u8; 32]>,
}

/// Returns what is signed of a line that begins with this text. No event has such a digest.
pub fn signed_digest(start: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix("keystile:audit:1:").chain_update(start).finalize().into()
}

impl Chain {
    pub fn after(last_line: Option<&[u8]>) -> io::Result<Self> {
        let id = hex::encode(random::<8>().map_err(io::Error::other)?);
        Ok(Self { id, length: 0, head: last_line.map(|it| Sha256::digest(it).into()) })
    }

    /// Adds the chain's members to an object that lacks its closing brace.
    pub fn link(&self, line: &mut Vec<u8>) -> io::Result<()> {
        write!(line, r#","chain":"{}","seq":{}"#, self.id, self.length + 1)?;
        let Some(head) = self.head else { return Ok(()) };
        let mut digits = [0; 64];
        hex::encode_to_slice(head, &mut digits).map_err(|_| io::ErrorKind::InvalidInput)?;
        [&br#","prev":""#[..], &digits, b"\""].iter().try_for_each(|part| line.write_all(part))
    }

    /// Call it only once the line is written. It takes the line without its line break.
    pub fn advance(&mut self, line: &[u8]) {
        (self.length, self.head) = (self.length + 1, Some(Sha256::digest(line).into()));
    }
}
