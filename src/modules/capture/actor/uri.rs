//! The Actor's URIs. It takes many spellings of each; we take only the plain one.

use std::ops::RangeInclusive;

use crate::modules::capture::binding::{is_lower_hex, is_uuid};

pub const TEMPLATES: [&str; 2] = [
    "lba-capture://session/{runId}/batch?afterFrame={afterFrame}&afterSample={afterSample}&limit={limit}",
    "lba-capture://session/{runId}/frame/{sequence}?sha256={sha256}",
];
pub const MAX_BATCH: u64 = 12;

#[derive(PartialEq, Eq)]
pub struct CaptureUri<'a> {
    pub capture: &'a str,
    pub part: Part<'a>,
}

#[derive(PartialEq, Eq)]
pub enum Part<'a> {
    Session,
    Batch { after_frame: u64, after_sample: u64, limit: u64 },
    Frame { sequence: u64, sha256: &'a str },
}

fn number(text: &str, range: RangeInclusive<u64>) -> Option<u64> {
    text.parse().ok().filter(|number| range.contains(number) && number.to_string() == text)
}

impl<'a> CaptureUri<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (capture, rest) = text.strip_prefix("lba-capture://session/")?.split_at_checked(36)?;
        let part = match rest.split_once('?') {
            None if rest.is_empty() => Part::Session,
            None if rest == "/batch" => batch(Vec::new())?,
            Some(("/batch", query)) => {
                batch(query.split('&').map(|pair| pair.split_once('=')).collect::<Option<_>>()?)?
            }
            Some((path, query)) => {
                let sequence = number(path.strip_prefix("/frame/")?, 1..=(1 << 53) - 1)?;
                let sha256 = query.strip_prefix("sha256=").filter(|it| is_lower_hex(it, 64))?;
                Part::Frame { sequence, sha256 }
            }
            None => return None,
        };
        is_uuid(capture).then_some(Self { capture, part })
    }
}

fn batch<'a>(mut pairs: Vec<(&str, &str)>) -> Option<Part<'a>> {
    let mut take = |key, range, default| match pairs.iter().position(|(name, _)| *name == key) {
        Some(place) => number(pairs.swap_remove(place).1, range),
        None => Some(default),
    };
    let part = Part::Batch {
        after_frame: take("afterFrame", 0..=1_000_000_000, 0)?,
        after_sample: take("afterSample", 0..=1_000_000_000, 0)?,
        limit: take("limit", 1..=MAX_BATCH, MAX_BATCH)?,
    };
    pairs.is_empty().then_some(part)
}
