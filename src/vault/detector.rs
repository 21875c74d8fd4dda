//! Finding the key in text. It catches accidents: whoever has the key can disguise it.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use nostr::key::SecretKey;
use nostr::nips::nip19::ToBech32;
use secrecy::zeroize::Zeroizing;

/// The last 32 letters and digits seen, in lower case.
type Window = [u128; 2];

/// Knows each spelling of the key by its last 32 letters and digits. Case and all other
/// characters are ignored, so quotes, separators and line breaks hide nothing.
pub(super) struct Detector(Zeroizing<Vec<Window>>);

impl Detector {
    /// `stored` is the key as it was saved, which differs from the others if it was encrypted.
    pub fn new(key: &SecretKey, stored: &str) -> Self {
        let raw = key.as_secret_bytes();
        let (hex, upper_hex) = (key.to_secret_hex(), hex::encode_upper(raw));
        let mut nsec = key.to_bech32().unwrap_or_default();
        // Without its checksum, it also matches the same bytes dressed as an npub or a note.
        nsec.truncate(nsec.len().saturating_sub(6));
        let texts = Zeroizing::new([hex, upper_hex, nsec, stored.to_owned(), format!("{raw:?}")]);

        let mut known = Zeroizing::new(Vec::with_capacity(32));
        for spelling in texts.iter().map(String::as_bytes).chain([raw]) {
            known.extend(windows(spelling).last());
            // Inside longer base64, the spelling can start at any of three alignments.
            for shifted in (0..3).filter_map(|skip| spelling.get(skip..)) {
                let whole_groups = shifted.as_chunks::<3>().0.as_flattened();
                let encoded = Zeroizing::new(STANDARD_NO_PAD.encode(whole_groups));
                known.extend(windows(encoded.as_bytes()).last());
            }
        }
        Self(known)
    }

    /// A substring search would run longer on a near miss, and a caller who timed it could
    /// guess the key a digit at a time. This compares whole windows and never stops early.
    pub fn finds_key_in(&self, bytes: &[u8]) -> bool {
        windows(bytes).fold(false, |found, [high, low]| {
            self.0.iter().fold(found, |found, [h, l]| found | ((high ^ h) | (low ^ l) == 0))
        })
    }
}

fn windows(bytes: &[u8]) -> impl Iterator<Item = Window> {
    let kept = bytes.iter().filter(|byte| byte.is_ascii_alphanumeric());
    kept.scan([0, 0], |[high, low]: &mut Window, byte| {
        *high = *high << 8 | *low >> 120;
        *low = *low << 8 | u128::from(byte.to_ascii_lowercase());
        Some([*high, *low])
    })
    .skip(size_of::<Window>() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use base64::engine::general_purpose::{STANDARD, URL_SAFE};
    use nostr::key::Keys;

    #[test]
    fn the_key_is_found_in_each_spelling_and_another_key_in_none() {
        let [ours, other] = ["5a3c", "c4e1"].map(|digits| Keys::parse(&digits.repeat(16)).unwrap());
        let detector = Detector::new(ours.secret_key(), "");
        for (keys, expected) in [(&ours, true), (&other, false)] {
            let raw = keys.secret_key().as_secret_bytes();
            let (hex, nsec) = (hex::encode(raw), keys.secret_key().to_bech32().unwrap());
            let pairs: Vec<_> = raw.iter().map(|byte| format!("{byte:02X}")).collect();
            for spelling in [
                format!("0x{hex}f"),
                hex.to_uppercase(),
                nsec.to_uppercase(),
                pairs.join(":"),
                pairs.join("\n"),
                serde_json::to_string(raw).unwrap(),
                STANDARD.encode(raw),
                URL_SAFE.encode(raw),
                STANDARD.encode(&hex),
                STANDARD.encode(format!("K={nsec}\n")),
                STANDARD.encode(format!("KEY={hex}\n")),
            ] {
                let text = format!("see «{spelling}» there");
                assert_eq!(detector.finds_key_in(text.as_bytes()), expected, "{spelling}");
            }
        }
        assert!(!detector.finds_key_in(ours.public_key().to_hex().as_bytes()));
    }
}
