//! Removing known secrets from a text or a stream, in the spellings that encoders give them.

mod credentials;
mod reading;
mod searcher;
mod spellings;

use std::ops::Range;
use std::sync::OnceLock;

pub use credentials::{has_ordinary_word, holds_credential};

use crate::domain::text::REDACTED;
use crate::protocol::JsonBuf;
use reading::Reading;
use searcher::{Searcher, Spelling};
use spellings::MAX_LAYERS;

/// A long text is read this much at a time, which bounds the copies.
const WINDOW: usize = 256 << 10;

type Found<'a> = Vec<(Range<usize>, &'a str)>;

#[derive(Default)]
pub struct Redactor {
    spellings: Vec<Spelling>,
    searcher: OnceLock<Option<Searcher>>,
}

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        self.add_all(credentials::credentials_in(secret));
    }

    /// Also takes the parts that are no credentials. Version 1 of the lock leaves those out.
    pub fn add_with_all_parts(&mut self, secret: &str) {
        self.add(secret);
        self.add_all(credentials::other_parts_of(secret));
    }

    fn add_all(&mut self, parts: Vec<String>) {
        self.spellings.extend(parts.iter().flat_map(|part| spellings::spellings_of(part)));
        self.searcher.take();
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub fn finds_secret_in(&self, text: &[u8]) -> bool {
        // A table has tens of thousands of short strings.
        !self.searcher().is_some_and(|searcher| searcher.cannot_be_in(text))
            && self.windows(text, true).any(|(_, found)| !found.is_empty())
    }

    /// Returns the text without its secrets, or `None` if it holds none.
    pub fn text(&self, text: &str) -> Option<String> {
        self.finds_secret_in(text.as_bytes()).then(|| {
            let mut clean = Vec::with_capacity(text.len());
            self.copy(text.as_bytes(), &mut clean);
            String::from_utf8(clean).unwrap_or_else(|_| REDACTED.into())
        })
    }

    pub fn json(&self, json: JsonBuf) -> JsonBuf {
        match self.finds_secret_in(json.json().text().as_bytes()) {
            true => json.rewrite_strings(|text| self.text(text)),
            false => json,
        }
    }

    fn copy(&self, text: &[u8], output: &mut Vec<u8>) {
        for (window, found) in self.windows(text, true) {
            let mut copied = 0;
            for (place, replacement) in found {
                if let Some(before) = window.get(copied..place.start) {
                    output.extend_from_slice(before);
                    output.extend_from_slice(replacement.as_bytes());
                }
                copied = copied.max(place.end);
            }
            output.extend_from_slice(window.get(copied..).unwrap_or_default());
        }
    }

    /// Stars out the secrets in what has arrived of a stream, and returns how much of it is settled.
    /// The rest could be the start of a secret. Give it again, with what follows it.
    pub fn mask_settled(&self, text: &mut [u8], is_whole: bool) -> usize {
        let (mut settled, mut all) = (0, Vec::new());
        for (window, found) in self.windows(text, is_whole) {
            let shift = |it: Range<usize>| it.start + settled..it.end + settled;
            all.extend(found.into_iter().map(|(place, by)| (shift(place), by)));
            settled += window.len();
        }
        for (place, replacement) in all {
            match text.get_mut(place).unwrap_or_default() {
                // Encoded stars keep a blob readable.
                secret if secret.len() == replacement.len() && replacement != REDACTED => {
                    secret.copy_from_slice(replacement.as_bytes());
                }
                secret => secret.fill(b'*'),
            }
        }
        settled
    }

    fn searcher(&self) -> Option<&Searcher> {
        self.searcher.get_or_init(|| Searcher::new(self.spellings.clone())).as_ref()
    }

    /// Splits the text where no secret is cut, and finds the secrets in each part.
    fn windows<'a, 't>(
        &'a self,
        mut text: &'t [u8],
        is_whole: bool,
    ) -> impl Iterator<Item = (&'t [u8], Found<'a>)> {
        std::iter::from_fn(move || {
            let (length, found) = match self.searcher() {
                _ if self.is_empty() => (text.len(), Vec::new()),
                // With no way to search, all of it is taken for a secret.
                None => (text.len(), vec![(0..text.len(), REDACTED)]),
                Some(searcher) => {
                    let most_held = searcher.longest * 8 + 1024;
                    let window = text.get(..WINDOW + most_held).unwrap_or(text);
                    search(searcher, window, is_whole && window.len() == text.len(), most_held)
                }
            };
            let window = text.split_off(..length)?;
            (!window.is_empty()).then_some((window, found))
        })
    }
}

/// Returns how much of the window is settled, and the secrets in that part, in order.
fn search<'a>(
    searcher: &'a Searcher,
    window: &[u8],
    is_whole: bool,
    most_held: usize,
) -> (usize, Found<'a>) {
    let (mut layers, mut found, mut settled) = (Vec::<Reading>::new(), Vec::new(), window.len());
    loop {
        let text = layers.last().map_or(window, |layer| &layer.bytes);
        let in_window = |place| layers.iter().rfold(place, |place, layer| layer.source_of(place));
        found.extend(searcher.find(text).into_iter().map(|(place, by)| (in_window(place), by)));
        if !is_whole {
            let start = searcher.unfinished_at(text);
            settled = settled.min(in_window(start..start + 1).start);
        }
        match (layers.len() < MAX_LAYERS).then(|| Reading::of(text, is_whole)).flatten() {
            Some(next) => layers.push(next),
            None => break,
        }
    }
    found.sort_by_key(|(place, _)| (place.start, usize::MAX - place.end));
    // A secret that begins in the settled part is taken whole.
    settled = settled.max(window.len().saturating_sub(most_held));
    found.retain(|(place, _)| {
        let is_settled = place.start < settled;
        settled = if is_settled { settled.max(place.end) } else { settled };
        is_settled
    });
    (settled, found)
}

#[cfg(test)]
mod tests;
