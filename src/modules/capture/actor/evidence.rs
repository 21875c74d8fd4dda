//! Holding a session, a batch or a frame to the Actor's contract.

use std::ops::RangeInclusive;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use super::shape::Shape::{self, Count, Flag, List, Number, OneOf, OrNull, Record, Word};
use super::uri::{CaptureUri, MAX_BATCH, Part};
use super::{png, shape::count};
use crate::domain::{Code, Refusal};
use crate::modules::gateway::failed;
use crate::protocol::{Json, JsonBuf, Members, parse_strict};

pub const STATES: [&str; 4] = ["capturing", "finalizing", "stopped", "failed"];
const FRAME_SIZES: RangeInclusive<u64> = 45..=8 << 20;
const MAX_TEXT_BYTES: usize = 128 << 10;
const MAX_ITEMS: usize = MAX_BATCH as usize;

const NAME: Shape = Word(80, "._-");
const TIME: Shape = Word(35, ":.+-");
const METRIC: Shape = OrNull(&Number);
const CURSOR: Shape = Record(&[("frame", Count), ("sample", Count)]);

const SESSION: Shape = Record(&[
    ("schema", OneOf(&["labview-benchmark-actor/active-capture-session@1"])),
    ("runId", NAME),
    ("workload", NAME),
    ("state", OneOf(&STATES)),
    ("plane", OneOf(&["WIN", "LINUX"])),
    ("source", NAME),
    ("startedAt", TIME),
    ("stoppedAt", OrNull(&TIME)),
    ("availableEvidence", List(MAX_ITEMS, &NAME)),
    ("updatedAt", TIME),
    ("watermarks", Record(&[("frameSequence", Count), ("sampleSequence", Count)])),
    ("incomplete", Flag),
]);

const FRAME: Shape = Record(&[
    ("sequence", Count),
    ("capturedAt", OrNull(&TIME)),
    ("sizeBytes", Count),
    ("sha256", NAME),
    ("uri", Word(256, ":/?=-")),
]);

const DISK: Shape =
    Record(&[("name", Word(64, " _.-")), ("writeMBs", METRIC), ("readMBs", METRIC)]);

const SAMPLE: Shape = Record(&[
    ("sequence", Count),
    ("capturedAt", OrNull(&TIME)),
    ("cpuPct", METRIC),
    ("ramMb", METRIC),
    ("diskPct", METRIC),
    ("disks", List(32, &DISK)),
]);

const BATCH: Shape = Record(&[
    ("schema", OneOf(&["active-capture-evidence-batch@1"])),
    ("runId", NAME),
    ("state", OneOf(&STATES)),
    ("after", CURSOR),
    ("next", CURSOR),
    ("watermarks", CURSOR),
    ("frames", List(MAX_ITEMS, &FRAME)),
    ("samples", List(MAX_ITEMS, &SAMPLE)),
    ("frameGaps", List(MAX_ITEMS, &Record(&[("from", Count), ("to", Count)]))),
    ("incompleteFrames", List(MAX_ITEMS, &Count)),
    ("incompleteSamples", List(MAX_ITEMS, &Count)),
    ("sampleTailIncomplete", Flag),
    ("sampleLogUnavailable", Flag),
    ("incomplete", Flag),
]);

/// The reason is ours, and quotes nothing.
pub fn breach(why: &str) -> Refusal {
    failed(format!("The Actor's answer is withheld: {why}."))
}

fn require(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(breach(otherwise)) }
}

pub fn check(asked: &str, result: &Members<'_>) -> Result<(), Refusal> {
    let misshapen = || breach("it is not one item with a URI, a MIME type and its content");
    let uri = CaptureUri::parse(asked).ok_or_else(misshapen)?;
    let is_frame = matches!(uri.part, Part::Frame { .. });
    let (member, mime_type) =
        if is_frame { ("blob", "image/png") } else { ("text", "application/json") };
    let mut items = result.get("contents").and_then(Json::items).ok_or_else(misshapen)?;
    let item = items.next().filter(|_| items.next().is_none()).and_then(Members::of);
    let item = item.filter(|item| result.len() == 1 && item.len() == 3).ok_or_else(misshapen)?;
    require(item.string("uri").as_deref() == Some(asked), "its URI is not the one asked for")?;
    require(item.string("mimeType").as_deref() == Some(mime_type), "its MIME type is wrong")?;
    let content = item.get(member).and_then(Json::as_str).ok_or_else(misshapen)?;
    match uri.part {
        Part::Session => read_record(&content, &SESSION, uri.capture).map(drop),
        Part::Batch { after_frame, after_sample, limit } => {
            let batch = read_record(&content, &BATCH, uri.capture)?;
            let after =
                ["frame", "sample"].map(|name| count(batch.json().get("after")?.get(name)?));
            let list = |name| batch.json().get(name).and_then(Json::items).into_iter().flatten();
            let is_as_asked = after == [Some(after_frame), Some(after_sample)]
                && list("frames").count().max(list("samples").count()) as u64 <= limit;
            require(is_as_asked, "it is not the batch asked for")?;
            let are_sound = list("frames").all(|it| is_of_capture(it, uri.capture) == Some(true));
            require(are_sound, "a frame in it has the wrong URI or size")
        }
        Part::Frame { sha256, .. } => check_frame(&content, sha256),
    }
}

fn read_record(text: &str, shape: &Shape, capture: &str) -> Result<JsonBuf, Refusal> {
    let record = (text.len() <= MAX_TEXT_BYTES).then(|| parse_strict(text.as_bytes(), 8).ok());
    let wrong = || breach("it does not have the members and types of the contract");
    let record = record.flatten().filter(|record| shape.fits(record.json())).ok_or_else(wrong)?;
    require(record.json().string("runId").as_deref() == Some(capture), "it is of another run")?;
    Ok(record)
}

fn is_of_capture(frame: Json<'_>, capture: &str) -> Option<bool> {
    let (sequence, sha256) = (count(frame.get("sequence")?)?, &frame.string("sha256")?);
    let expected = CaptureUri { capture, part: Part::Frame { sequence, sha256 } };
    let is_named_right = CaptureUri::parse(&frame.string("uri")?)? == expected;
    Some(is_named_right && FRAME_SIZES.contains(&count(frame.get("sizeBytes")?)?))
}

fn check_frame(blob: &str, sha256: &str) -> Result<(), Refusal> {
    let bytes = STANDARD.decode(blob).map_err(|_| breach("the frame is not base64"))?;
    let limit = *FRAME_SIZES.end();
    if bytes.len() as u64 > limit {
        let message = format!("The frame is over the limit of {limit} bytes, so it is withheld.");
        return Err(Refusal::new(Code::TooLarge, message));
    }
    let digest = hex::encode(Sha256::digest(&bytes));
    require(digest == sha256, "the frame does not have the SHA-256 asked for")?;
    png::check(&bytes).map_err(breach)
}
