//! Removing known secrets from text, in the spellings that encoders give them.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem::Finder;
use percent_encoding::percent_decode_str;
use secrecy::zeroize::Zeroizing;
use url::Url;

use crate::domain::text::{MIN_SECRET_LEN, REDACTED};
use crate::protocol::{JsonBuf, quote};

/// Of the `name=value` parts of a connection string, those that are looked for alone.
const SECRET_NAMES: [&str; 5] = ["pass", "pwd", "secret", "token", "key"];

#[derive(Clone, Default)]
pub struct Redactor {
    /// Each spelling and what replaces it, the longest first.
    spellings: Vec<(Zeroizing<String>, String)>,
    /// One for each spelling. Making a finder takes longer than most searches.
    finders: Vec<Finder<'static>>,
}

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        let url = Url::parse(secret).ok();
        let password = url.iter().filter_map(Url::password);
        let password = password.map(|text| percent_decode_str(text).decode_utf8_lossy());
        let in_query = url.iter().flat_map(Url::query_pairs).map(|(_, value)| value);
        let words = secret.split_whitespace().map(Cow::from);
        let settings = secret.split([' ', ';', '\n', '&']).filter_map(|pair| pair.split_once('='));
        let is_secret =
            |name: &str| SECRET_NAMES.iter().any(|word| name.to_lowercase().contains(word));
        let in_settings = settings
            .filter(|(name, _)| is_secret(name))
            .map(|(_, value)| value.trim_matches(['"', '\'', '\r']).into());
        for part in [secret.into()]
            .into_iter()
            .chain(words)
            .chain(in_settings)
            .chain(password)
            .chain(in_query)
        {
            if part.len() >= MIN_SECRET_LEN {
                self.add_spellings_of(&part);
            }
        }
        self.spellings.sort_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.spellings.dedup();
        self.finders =
            self.spellings.iter().map(|(it, _)| Finder::new(&**it).into_owned()).collect();
    }

    fn add_spellings_of(&mut self, secret: &str) {
        let quoted = Zeroizing::new(quote(secret));
        let in_json = quoted.get(1..quoted.len() - 1).unwrap_or_default();
        for text in [secret.to_owned(), in_json.to_owned()] {
            self.spellings.push((text.into(), REDACTED.to_owned()));
        }
        // Inside a blob it can start at any of three offsets. The blob stays valid base64.
        for aligned in (0..3).filter_map(|skipped| secret.as_bytes().get(skipped..)) {
            let whole_groups = aligned.as_chunks::<3>().0.as_flattened();
            for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
                let stars = alphabet.encode("*".repeat(whole_groups.len()));
                self.spellings.push((alphabet.encode(whole_groups).into(), stars));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn finds_secret_in(&self, bytes: &[u8]) -> bool {
        self.finders.iter().any(|finder| finder.find(bytes).is_some())
    }

    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let has_escapes = memchr::memchr(b'%', text.as_bytes()).is_some();
        let decoded: Cow<'_, [u8]> =
            if has_escapes { percent_decode_str(text).into() } else { Cow::default() };
        let is_there = |finder: &Finder<'_>| {
            finder.find(text.as_bytes()).or_else(|| finder.find(&decoded)).is_some()
        };
        // Decoding would also change a `%` that belongs to the secret.
        let present = self.spellings.iter().zip(&self.finders).filter(|((secret, _), finder)| {
            is_there(finder) || has_escapes && secret.contains('%')
        });
        present.fold(text.into(), |text, ((secret, replacement), _)| match has_escapes {
            true => replace_escaped(&text, secret, replacement).map_or(text, Cow::Owned),
            false => text.replace(secret.as_str(), replacement).into(),
        })
    }

    pub fn json(&self, json: JsonBuf) -> JsonBuf {
        let changed =
            |text: &str| if let Cow::Owned(clean) = self.text(text) { Some(clean) } else { None };
        if self.spellings.is_empty() { json } else { json.rewrite_strings(changed) }
    }
}

/// Libraries differ in which bytes they percent-encode, so each may come either way.
fn replace_escaped(text: &str, secret: &str, replacement: &str) -> Option<String> {
    let bytes = text.as_bytes();
    let past = |place: usize, wanted: &u8| {
        let escape = bytes.get(place..place + 3).and_then(|three| three.strip_prefix(b"%"));
        let mut decoded = [0];
        match escape.is_some_and(|digits| hex::decode_to_slice(digits, &mut decoded).is_ok())
            && decoded == [*wanted]
        {
            true => Some(place + 3),
            false => (bytes.get(place) == Some(wanted)).then_some(place + 1),
        }
    };
    let (mut clean, mut copied) = (String::new(), 0);
    for start in memchr::memchr2_iter(*secret.as_bytes().first()?, b'%', bytes) {
        let as_it_is = text
            .get(start..)
            .is_some_and(|rest| rest.starts_with(secret))
            .then(|| start + secret.len());
        let end = as_it_is.or_else(|| secret.as_bytes().iter().try_fold(start, past));
        if let Some((before, end)) = text.get(copied..start).zip(end) {
            clean.extend([before, replacement]);
            copied = end;
        }
    }
    (copied > 0).then(|| clean + text.get(copied..).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn redactor(secret: &str) -> Redactor {
        let mut redactor = Redactor::default();
        redactor.add(secret);
        assert!(!redactor.is_empty());
        redactor
    }

    #[test]
    fn a_secret_goes_however_json_spells_it_and_the_rest_stays() {
        let json = r#"{"s3\"cr/t-12":["\u0073\u0033\"cr\/t-12","{\"k\":\"s3\\\"cr/t-12\"}","?k=s3%22cr%2Ft-12",1.50,"\u00e9"]}"#;
        let clean = r#"{"[redacted]":["[redacted]","{\"k\":\"[redacted]\"}","?k=[redacted]",1.50,"\u00e9"]}"#;
        let redact = |secret, json: &str| {
            redactor(secret).json(JsonBuf::parse(json.into()).unwrap()).to_string()
        };
        assert_eq!(redact(r#"s3"cr/t-12"#, json), clean);
        assert_eq!(redact("123456789", "[123456789]"), r#"["[redacted]"]"#);
        assert!(!redact("123456789", r#""\ud800123456789""#).contains("123"));
    }

    #[test]
    fn a_secret_goes_whichever_of_its_bytes_are_percent_encoded() {
        for spelling in ["a/b%2Bc%21%2541é", "a%2fb%2bc!%2541%C3%A9", "%61/b+c!%41é", "a/b+c!%41é"]
        {
            assert_eq!(redactor("a/b+c!%41é").text(&format!("5% {spelling}%")), "5% [redacted]%");
        }
    }

    #[test]
    fn a_secret_goes_from_a_blob_at_any_offset() {
        for before in ["", "a", "ab"] {
            let blob = STANDARD.encode(format!("{before}0123456789abcdefgh!"));
            let clean = STANDARD.decode(&*redactor("0123456789abcdefgh").text(&blob)).unwrap();
            assert!(
                clean.iter().filter(|byte| **byte == b'*').count() >= 15 && clean.ends_with(b"!")
            );
        }
    }

    #[test]
    fn the_secret_part_of_a_longer_value_goes_alone_too() {
        for secret in [
            "Bearer pass@word1",
            "pg://me:pass%40word1@db/x",
            "https://h/?key=pass@word1",
            "host=db Password='pass@word1'",
        ] {
            assert_eq!(redactor(secret).text("it is pass@word1."), "it is [redacted].");
        }
    }
}
