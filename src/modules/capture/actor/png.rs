//! The structure of a PNG. Pixels are not decoded, so a decoder's flaws are not ours.

const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
const MAX_SIDE: u64 = 16_384;
const MAX_PIXELS: u64 = 50_000_000;
const MALFORMED: &str = "the frame is not a whole PNG";

/// Takes the next chunk's type and data, if its checksum is right.
fn take_chunk<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8; 4], &'a [u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let length = usize::try_from(u32::from_be_bytes(*length)).ok()?;
    let (checked, rest) = rest.split_at_checked(length.checked_add(4)?)?;
    let (kind, data) = checked.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    *bytes = rest;
    let is_sound = kind.iter().all(u8::is_ascii_alphabetic)
        && crc32fast::hash(checked) == u32::from_be_bytes(*checksum);
    is_sound.then_some((kind, data))
}

pub fn check(bytes: &[u8]) -> Result<(), &'static str> {
    let mut rest = bytes.strip_prefix(SIGNATURE).ok_or(MALFORMED)?;
    let Some((b"IHDR", header)) = take_chunk(&mut rest) else { return Err(MALFORMED) };
    let ([width, height, _], [_]) = header.as_chunks() else { return Err(MALFORMED) };
    let [width, height] = [width, height].map(|side| u64::from(u32::from_be_bytes(*side)));
    if width.max(height) > MAX_SIDE || !(1..=MAX_PIXELS).contains(&(width * height)) {
        return Err("the frame's dimensions are out of range");
    }
    let mut has_pixels = false;
    loop {
        match take_chunk(&mut rest) {
            Some((b"IEND", [])) if has_pixels && rest.is_empty() => return Ok(()),
            None | Some((b"IHDR" | b"IEND", _)) => return Err(MALFORMED),
            Some((kind, _)) => has_pixels |= kind == b"IDAT",
        }
    }
}
