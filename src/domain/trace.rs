//! A W3C `traceparent`. It is rebuilt from its numbers, so it carries no other text of a caller's.

use std::fmt;

use super::fixed_hex::decode_hex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: [u8; 16],
    parent_id: [u8; 8],
    flags: [u8; 1],
}

impl TraceParent {
    pub const NAME: &str = "traceparent";

    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.strip_prefix("00-")?.split('-');
        let (trace_id, parent_id, flags) =
            (decode_hex(fields.next()?)?, decode_hex(fields.next()?)?, decode_hex(fields.next()?)?);
        let read = Self { trace_id, parent_id, flags };
        (trace_id != [0; 16] && parent_id != [0; 8] && read.to_string() == text).then_some(read)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [trace, parent, flags] =
            [&self.trace_id[..], &self.parent_id, &self.flags].map(hex::encode);
        write!(f, "00-{trace}-{parent}-{flags}")
    }
}
