//! Taking one layer of escapes off a text, whichever encoder wrote them.

use std::ops::Range;

/// A surrogate pair is the longest.
const MAX_ESCAPE_LEN: usize = 12;
const ENTITIES: [(&[u8], char); 5] =
    [(b"amp", '&'), (b"lt", '<'), (b"gt", '>'), (b"quot", '"'), (b"apos", '\'')];

/// A text with its escapes decoded. Line breaks are left out, since encoders wrap long lines.
pub struct Reading {
    pub bytes: Vec<u8>,
    /// For each escape, in order: where it is in `bytes`, and where it was in the source.
    escapes: Vec<(Range<u32>, Range<u32>)>,
}

enum Decoded {
    Byte(u8),
    Char(char),
}

impl Reading {
    /// Returns `None` if it would equal the source, which must be under 4 GiB. If more is to come,
    /// it ends before an escape that may be cut short.
    pub fn of(source: &[u8], is_whole: bool) -> Option<Self> {
        let mut marks = memchr::memchr3_iter(b'\\', b'%', b'&', source).peekable();
        let mut breaks = memchr::memchr2_iter(b'\n', b'\r', source).peekable();
        let (mut bytes, mut escapes, mut copied, mut end) =
            (Vec::new(), Vec::new(), 0, source.len());
        while let Some(place) =
            marks.next_if(|mark| breaks.peek().is_none_or(|it| mark < it)).or_else(|| breaks.next())
        {
            let Some((plain, rest)) = source.get(copied..place).zip(source.get(place..)) else {
                continue;
            };
            if !is_whole && may_be_cut_short(rest) {
                end = place;
                break;
            }
            let Some((length, decoded)) = decode(rest) else { continue };
            bytes.reserve(source.len() - copied);
            bytes.extend_from_slice(plain);
            let start = bytes.len() as u32;
            match decoded {
                Decoded::Byte(b'\n' | b'\r') | Decoded::Char('\n' | '\r') => {}
                Decoded::Byte(byte) => bytes.push(byte),
                Decoded::Char(c) => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
            copied = place + length;
            escapes.push((start..bytes.len() as u32, place as u32..copied as u32));
        }
        (copied > 0 || end < source.len()).then(|| {
            bytes.extend_from_slice(source.get(copied..end).unwrap_or_default());
            Self { bytes, escapes }
        })
    }

    /// Returns where these bytes came from. An escape is in it whole or not at all.
    pub fn source_of(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        let source_of_byte = |place: usize| {
            let count = self.escapes.partition_point(|(here, _)| here.start as usize <= place);
            let (here, there) = self.escapes.split_at(count).0.last().cloned().unwrap_or_default();
            match place.checked_sub(here.end as usize) {
                Some(past) => there.end as usize + past..there.end as usize + past + 1,
                None => there.start as usize..there.end as usize,
            }
        };
        source_of_byte(start).start..source_of_byte(end.saturating_sub(1)).end
    }
}

fn may_be_cut_short(rest: &[u8]) -> bool {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"\\%&#".contains(byte);
    rest.len() < MAX_ESCAPE_LEN && rest.iter().all(is_part)
}

/// Returns the length of the escape that the text starts with, and what it stands for.
fn decode(text: &[u8]) -> Option<(usize, Decoded)> {
    let hex = |place: Range<usize>| number(text.get(place)?, 16);
    let byte = |length, code: Option<u32>| Some((length, Decoded::Byte(code?.try_into().ok()?)));
    let character =
        |length, code: Option<u32>| Some((length, Decoded::Char(char::from_u32(code?)?)));
    match text {
        [b'%', ..] => byte(3, hex(1..3)),
        [b'\\', b'u', _, _, _, _, b'\\', b'u', ..] if hex(2..6)? >> 10 == 0xd800 >> 10 => {
            let units = [hex(2..6)? as u16, hex(8..12)? as u16];
            Some((12, Decoded::Char(char::decode_utf16(units).next()?.ok()?)))
        }
        [b'\\', b'u', ..] => character(6, hex(2..6)),
        [b'\\', b'U', ..] => character(10, hex(2..10)),
        [b'\\', b'x', ..] => byte(4, hex(2..4)),
        [b'\\', b'0'..=b'3', ..] => byte(4, number(text.get(1..4)?, 8)),
        [b'\\', b'n' | b'r', ..] => Some((2, Decoded::Byte(b'\n'))),
        [b'\\', b't', ..] => Some((2, Decoded::Byte(b'\t'))),
        [b'\\', next, ..] if !next.is_ascii_alphanumeric() => Some((2, Decoded::Byte(*next))),
        [b'&', rest @ ..] => {
            let length = rest.iter().take(MAX_ESCAPE_LEN - 1).position(|byte| *byte == b';')?;
            let code = match rest.split_at(length).0 {
                [b'#', b'x' | b'X', digits @ ..] => number(digits, 16),
                [b'#', digits @ ..] => number(digits, 10),
                name => ENTITIES.iter().find(|(known, _)| *known == name).map(|(_, c)| *c as u32),
            };
            character(length + 2, code)
        }
        [b'\n' | b'\r', ..] => Some((1, Decoded::Byte(b'\n'))),
        _ => None,
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    let add = |sum: u32, byte: &u8| {
        sum.checked_mul(radix)?.checked_add(char::from(*byte).to_digit(radix)?)
    };
    digits.iter().try_fold(0, add)
}
