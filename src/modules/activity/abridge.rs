//! Cutting a hook's payload down as it arrives, since it can hold a whole conversation.

use std::io;

/// What follows this much of the abridged text is dropped.
pub const MAX_ABRIDGED: usize = 256 << 10;
/// Of a long string, its start and its end are kept.
pub const HEAD: usize = 8 << 10;
const TAIL: usize = 512;
/// The only members whose own members are read.
const OPENED: [&[u8]; 2] = [br#""extra":"#, br#""result":"#];

/// Takes JSON, and keeps it with long strings shortened and most arrays and objects emptied.
#[derive(Default)]
pub struct Abridged {
    pub text: Vec<u8>,
    /// How many brackets are open in the value that is being emptied.
    skipping: usize,
    string: Option<OpenString>,
}

#[derive(Default)]
struct OpenString {
    /// The bytes that its current escape still has.
    escape: u8,
    /// The text's length at which its head ends, and then where its tail may begin.
    head: usize,
    tail: Option<usize>,
}

impl Abridged {
    fn push(&mut self, byte: u8) {
        match (&mut self.string, byte) {
            (Some(string), b'"') if string.escape == 0 => self.string = None,
            (Some(string), _) => string.advance(&mut self.text, byte),
            (None, b' ' | b'\t' | b'\r' | b'\n') => return,
            (None, b'"') => {
                self.string =
                    Some(OpenString { head: self.text.len() + HEAD, ..Default::default() })
            }
            (None, b'[' | b'{') => {
                let is_opened = self.text.is_empty()
                    || byte == b'{' && OPENED.iter().any(|it| self.text.ends_with(it));
                self.keep(byte);
                return self.skipping += usize::from(self.skipping > 0 || !is_opened);
            }
            (None, b']' | b'}') => self.skipping = self.skipping.saturating_sub(1),
            (None, _) => {}
        }
        self.keep(byte);
    }

    /// Takes a string's bytes up to its next escape, end or cut in one step, and returns the rest.
    fn push_plain<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let Some(string) = self.string.as_ref().filter(|it| it.escape == 0) else { return bytes };
        let cut = string.tail.map_or(string.head, |tail| tail + TAIL);
        let before_cut = bytes.get(..cut.saturating_sub(self.text.len())).unwrap_or(bytes);
        let length = memchr::memchr2(b'"', b'\\', before_cut).unwrap_or(before_cut.len());
        let (plain, rest) = bytes.split_at(length);
        let room = if self.skipping == 0 { MAX_ABRIDGED - self.text.len() } else { 0 };
        self.text.extend_from_slice(plain.get(..room).unwrap_or(plain));
        rest
    }

    fn keep(&mut self, byte: u8) {
        if self.skipping == 0 && self.text.len() < MAX_ABRIDGED {
            self.text.push(byte);
        }
    }
}

impl OpenString {
    /// A string is cut only between two characters, and never inside an escape.
    fn advance(&mut self, text: &mut Vec<u8>, byte: u8) {
        let (length, is_boundary) = (text.len(), self.escape == 0 && byte & 0xc0 != 0x80);
        match self.tail {
            None if is_boundary && length >= self.head => {
                (self.head, self.tail) = (length, Some(length))
            }
            Some(tail) if is_boundary && length >= tail + TAIL => {
                text.drain(self.head..tail);
                self.tail = Some(text.len());
            }
            _ => {}
        }
        self.escape = match (self.escape, byte) {
            (0, b'\\') => 5,
            (5, b'u') => 4,
            (0 | 5, _) => 0,
            (left, _) => left - 1,
        };
    }
}

impl io::Write for Abridged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        while let Some((byte, after)) = rest.split_first() {
            self.push(*byte);
            rest = self.push_plain(after);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_is_read_stays_and_the_rest_is_emptied_or_cut() {
        let long = format!("start {} end", "é\"\\\u{1}]".repeat(20_000));
        let payload = json!({ "a": [["]", {}], 1], "b": { "c": long }, "extra": { "result": { "n": 1 }, "s": long } });
        let mut abridged = Abridged::default();
        write!(abridged, "{payload:#}").unwrap();
        let mut kept: Value = serde_json::from_slice(&abridged.text).unwrap();
        let cut = kept["extra"]["s"].take();
        assert_eq!(kept, json!({ "a": [], "b": {}, "extra": { "result": { "n": 1 }, "s": null } }));
        let cut = cut.as_str().unwrap();
        assert!(cut.starts_with("start é") && cut.ends_with("] end") && cut.len() < HEAD);
    }
}
