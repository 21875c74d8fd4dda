//! A mock for the LabVIEW Benchmark Actor, as lenient as the real one, with faults on cue.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const BOUND: &str = "7a41c9e0-5d38-4f26-8b17-e2c06d9f4a53";
pub const FOREIGN: &str = "d90b3f72-18ac-4e65-a4d9-61f7c5b2e038";

pub const CORE_TOOLS: [&str; 4] = [
    "get_host_capabilities",
    "get_benchmark_series",
    "poll_coordination_bus",
    "post_coordination_note",
];

pub fn chunk(kind: &[u8], data: &[u8]) -> Vec<u8> {
    let checked = [kind, data].concat();
    [&(data.len() as u32).to_be_bytes()[..], &checked, &crc32fast::hash(&checked).to_be_bytes()]
        .concat()
}

pub fn header(width: u32, height: u32) -> Vec<u8> {
    chunk(b"IHDR", &[&width.to_be_bytes()[..], &height.to_be_bytes(), &[8, 2, 0, 0, 0]].concat())
}

pub fn png_of(chunks: &[Vec<u8>]) -> Vec<u8> {
    [b"\x89PNG\r\n\x1a\n".to_vec(), chunks.concat()].concat()
}

/// Sound in structure, and of exactly this size. Its pixels are noise.
pub fn png(size: usize) -> Vec<u8> {
    let noise: Vec<u8> = (0..size - 57).map(|n| (n % 251) as u8).collect();
    png_of(&[header(2, 2), chunk(b"IDAT", &noise), chunk(b"IEND", &[])])
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub struct Frame {
    pub captured_at: Value,
    pub size: u64,
    pub sha256: String,
    pub blob: String,
}

impl Frame {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            captured_at: Value::Null,
            size: bytes.len() as u64,
            sha256: sha256(bytes),
            blob: STANDARD.encode(bytes),
        }
    }
}

/// What the real one has on disk. `None` is a frame or sample that is there but unreadable.
pub struct Run {
    pub session: Value,
    pub frames: BTreeMap<u64, Option<Frame>>,
    pub samples: Vec<Option<Value>>,
    pub ends_in_part_of_a_sample: bool,
}

impl Run {
    fn new(id: &str, state: &str) -> Self {
        const TIME: &str = "2026-01-01T00:00:00.000Z";
        let session = json!({
            "schema": "labview-benchmark-actor/active-capture-session@1", "runId": id, "workload": "labview-launch",
            "state": state, "plane": "WIN", "source": "ffmpeg-gdigrab", "startedAt": TIME,
            "stoppedAt": (state == "stopped").then_some(TIME), "availableEvidence": ["frames"], "updatedAt": TIME,
        });
        let disk = json!({ "name": "0 C", "writeMBs": 0.5, "readMBs": null });
        let sample = json!({ "sequence": 1, "capturedAt": TIME, "cpuPct": 1.5, "ramMb": 2, "diskPct": 0, "disks": [disk] });
        let frames = BTreeMap::from([(1, Some(Frame::of(&png(100))))]);
        Self { session, frames, samples: vec![Some(sample)], ends_in_part_of_a_sample: false }
    }

    fn uri(&self) -> String {
        format!("lba-capture://session/{}", self.session["runId"].as_str().unwrap())
    }

    fn watermarks(&self) -> [u64; 2] {
        [self.frames.keys().last().copied().unwrap_or(0), self.samples.len() as u64]
    }

    fn describe(&self) -> Value {
        let (mut session, [frame, sample]) = (self.session.clone(), self.watermarks());
        session["watermarks"] = json!({ "frameSequence": frame, "sampleSequence": sample });
        session["incomplete"] =
            json!(self.ends_in_part_of_a_sample || self.samples.contains(&None));
        session
    }

    fn batch(&self, query: &str) -> Option<Value> {
        let (mut given, decode) =
            (BTreeMap::new(), |text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        for (key, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            given.insert(decode(key), decode(value).parse::<u64>().ok()?).is_none().then_some(())?;
        }
        let [frame, sample, limit] = [("afterFrame", 0), ("afterSample", 0), ("limit", 12)]
            .map(|(key, usual)| given.remove(key).unwrap_or(usual));
        let [last_frame, last_sample] = self.watermarks();
        (given.is_empty()
            && frame <= last_frame
            && sample <= last_sample
            && (1..=12).contains(&limit))
        .then_some(())?;

        let (mut frames, mut gaps, mut broken_frames, mut next_frame, mut previous) =
            (vec![], vec![], vec![], frame, frame);
        for (&sequence, found) in self.frames.range(frame + 1..) {
            if frames.len() as u64 == limit {
                break;
            }
            gaps.extend(
                (sequence > previous + 1)
                    .then(|| json!({ "from": previous + 1, "to": sequence - 1 })),
            );
            previous = sequence;
            let Some(Frame { captured_at, size, sha256, .. }) = found else {
                broken_frames.push(sequence);
                continue;
            };
            let uri = format!("{}/frame/{sequence}?sha256={sha256}", self.uri());
            frames.push(json!({ "sequence": sequence, "capturedAt": captured_at, "sizeBytes": size, "sha256": sha256, "uri": uri }));
            next_frame = sequence;
        }
        let later = || (1_u64..).zip(&self.samples).skip(sample as usize);
        let samples: Vec<&Value> =
            later().filter_map(|(_, one)| one.as_ref()).take(limit as usize).collect();
        let broken_samples: Vec<u64> =
            later().filter(|(_, one)| one.is_none()).map(|(sequence, _)| sequence).collect();
        let is_whole = gaps.is_empty()
            && broken_frames.is_empty()
            && broken_samples.is_empty()
            && !self.ends_in_part_of_a_sample;
        Some(json!({
            "schema": "active-capture-evidence-batch@1", "runId": self.session["runId"], "state": self.session["state"],
            "after": { "frame": frame, "sample": sample },
            "next": { "frame": next_frame, "sample": samples.last().map_or(json!(sample), |last| last["sequence"].clone()) },
            "watermarks": { "frame": last_frame, "sample": last_sample },
            "frames": frames, "samples": samples, "frameGaps": gaps, "incompleteFrames": broken_frames,
            "incompleteSamples": broken_samples, "sampleTailIncomplete": self.ends_in_part_of_a_sample,
            "sampleLogUnavailable": false, "incomplete": !is_whole,
        }))
    }
}

pub struct Actor {
    pub version: String,
    pub tools: Value,
    pub templates: Value,
    pub tool_results: BTreeMap<String, Value>,
    /// With `ID` and `STATE` in place of a run's.
    pub listed_as: Value,
    pub runs: Vec<Run>,
    /// Changes the next result of a read.
    pub fault: Option<fn(&mut Value)>,
}

impl Default for Actor {
    fn default() -> Self {
        let names = || CORE_TOOLS.into_iter().chain(["teardown"]);
        let tool = |name| json!({ "name": name, "description": "A tool.", "inputSchema": { "type": "object" } });
        let template = |tail| json!({ "name": "t", "uriTemplate": format!("lba-capture://session/{{runId}}/{tail}") });
        let tails = [
            "batch?afterFrame={afterFrame}&afterSample={afterSample}&limit={limit}",
            "frame/{sequence}?sha256={sha256}",
        ];
        Self {
            version: "1.4.14".into(),
            tools: names().map(tool).collect(),
            templates: json!(tails.map(template)),
            tool_results: names()
                .map(|name| {
                    (name.into(), json!({ "content": [{ "type": "text", "text": "done" }] }))
                })
                .collect(),
            listed_as: json!({ "name": "Run ID", "description": "It is STATE now.", "mimeType": "application/json" }),
            runs: vec![Run::new(BOUND, "capturing"), Run::new(FOREIGN, "stopped")],
            fault: None,
        }
    }
}

impl Actor {
    pub fn answer(&mut self, line: &str) -> Option<Value> {
        let (id, outcome) = match serde_json::from_str::<Value>(line) {
            Err(_) => (Value::Null, Err((-32700, "parse error".into()))),
            Ok(Value::Null) => return None,
            Ok(request) => (
                request["id"].clone(),
                self.dispatch(
                    request["method"].as_str().unwrap_or("undefined"),
                    &request["params"],
                )?,
            ),
        };
        Some(match outcome {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err((code, message)) => {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
            }
        })
    }

    fn dispatch(&mut self, method: &str, params: &Value) -> Option<Result<Value, (i64, String)>> {
        Some(match method {
            "notifications/initialized" | "notifications/cancelled" => return None,
            "initialize" => Ok(json!({
                "protocolVersion": "2025-06-18", "capabilities": { "tools": {}, "resources": {} },
                "serverInfo": { "name": "labview-benchmark-actor", "version": self.version },
            })),
            "ping" => Ok(json!({})),
            "tools/list" => Ok(json!({ "tools": self.tools })),
            "resources/templates/list" => Ok(json!({ "resourceTemplates": self.templates })),
            "resources/list" => Ok(
                json!({ "resources": self.runs.iter().map(|run| self.entry(run)).collect::<Value>() }),
            ),
            "resources/read" => match params["uri"].as_str().filter(|uri| uri.len() <= 2048) {
                Some(uri) => self.read(uri).ok_or((-32002, "resource unavailable".into())),
                None => Err((-32602, r#"resources/read requires a bounded string "uri""#.into())),
            },
            "tools/call" => match (
                params["name"].as_str().unwrap_or_default(),
                params["arguments"]["tail"].as_u64(),
            ) {
                ("poll_coordination_bus", Some(0 | 101..)) => {
                    Err((-32602, r#""tail" must be an integer between 1 and 100"#.into()))
                }
                (name, _) => self
                    .tool_results
                    .get(name)
                    .cloned()
                    .ok_or((-32602, format!("unknown tool: {name}"))),
            },
            _ => Err((-32601, format!("unknown method: {method}"))),
        })
    }

    fn entry(&self, run: &Run) -> Value {
        let [id, state] = ["runId", "state"].map(|name| run.session[name].as_str().unwrap());
        let mut entry: Value = serde_json::from_str(
            &self.listed_as.to_string().replace("ID", id).replace("STATE", state),
        )
        .unwrap();
        entry["uri"] = json!(run.uri());
        entry
    }

    fn read(&mut self, uri: &str) -> Option<Value> {
        let (start, rest) = uri.split_at_checked(22)?;
        let (id, rest) = rest
            .split_at_checked(36)
            .filter(|_| start.eq_ignore_ascii_case("lba-capture://session/"))?;
        let run = self.runs.iter().find(|run| run.session["runId"] == id)?;
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let text = |json: Value| json!({ "uri": uri, "mimeType": "application/json", "text": json.to_string() });
        let item = match path.to_lowercase().as_str() {
            "" => text(run.describe()),
            "/batch" => text(run.batch(query)?),
            path => {
                let frame =
                    run.frames.get(&path.strip_prefix("/frame/")?.parse().ok()?)?.as_ref()?;
                (query.strip_prefix("sha256=")? == frame.sha256)
                    .then(|| json!({ "uri": uri, "mimeType": "image/png", "blob": frame.blob }))?
            }
        };
        let mut result = json!({ "contents": [item] });
        if let Some(fault) = self.fault.take() {
            fault(&mut result);
        }
        Some(result)
    }
}
