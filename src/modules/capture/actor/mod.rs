//! The profile `lba-actor`: all that may be asked of the LabVIEW Benchmark Actor, and all that it
//! may answer.

mod evidence;
mod paths;
pub mod png;
mod shape;
mod uri;

use std::fmt;

use serde_json::json;

use super::Binding;
use crate::domain::{Code, Refusal};
use crate::modules::gateway::{ARGUMENTS, Description, Listing, Profile, RESOURCE, TOOL};
use crate::policy::Attribute::{Any, Arguments, Template, Text};
use crate::policy::{Ceiling, OVERVIEW, Request, Vars};
use crate::protocol::{Json, JsonBuf, Members, object, parse_strict};
use evidence::breach;
use uri::{CaptureUri, Part};

pub const PROFILE: &str = "lba-actor";
pub const CAPTURE_VARIABLE: &str = "capture";

const MAX_BLOCKS: usize = 64;
const POLL: &str = "poll_coordination_bus";
const READING_TOOLS: [&str; 3] = ["get_host_capabilities", "get_benchmark_series", POLL];
/// The broker refuses a list without the last one, which writes.
const LISTED_TOOLS: [&str; 4] =
    [READING_TOOLS[0], READING_TOOLS[1], POLL, "post_coordination_note"];
const METHODS: [&str; 8] = [
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "tools/call",
    "resources/list",
    "resources/templates/list",
    "resources/read",
];

pub struct Actor {
    /// Without a link there is none, and the session's variable names the capture.
    pub binding: Option<Binding>,
}

impl fmt::Debug for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PROFILE)
    }
}

/// A later Actor reads another run when `get_benchmark_series` is given an argument.
fn takes(tool: &str, arguments: Json<'_>) -> bool {
    let is_tail = |digits: &str| digits.parse().is_ok_and(|tail: u8| (1..=100).contains(&tail));
    arguments.members().all(|(name, value)| tool == POLL && name == "tail" && is_tail(value.text()))
}

impl Ceiling for Actor {
    fn permits(&self, request: &Request<'_>, vars: &Vars) -> bool {
        let bound =
            self.binding.as_ref().map(|it| &it.capture_run_id).or(vars.get(CAPTURE_VARIABLE));
        match (request.operation, request.get(request.operation), request.get(ARGUMENTS)) {
            (OVERVIEW, ..) => true,
            (TOOL, Some(Text(name)), Some(Any)) => READING_TOOLS.contains(&&**name),
            (TOOL, Some(Text(name)), Some(Arguments(arguments))) => {
                READING_TOOLS.contains(&&**name) && takes(name, arguments.json())
            }
            (RESOURCE, Some(Text(text)), _) => {
                CaptureUri::parse(text).is_some_and(|uri| bound.is_some_and(|id| id == uri.capture))
            }
            (RESOURCE, Some(Template(template)), _) => uri::TEMPLATES.contains(&&**template),
            _ => false,
        }
    }
}

impl Profile for Actor {
    fn listed_tools(&self) -> &[&str] {
        &LISTED_TOOLS
    }

    fn carries(&self, method: &str) -> bool {
        METHODS.contains(&method)
    }

    fn admit(&self, vars: &Vars) -> Result<(), Refusal> {
        let both = self.binding.as_ref().zip(vars.get(CAPTURE_VARIABLE));
        if both.is_some_and(|(binding, capture)| *capture != binding.capture_run_id) {
            let message = "This session's `capture` is not the one in the binding. Ask your \
                operator for a new session.";
            return Err(Refusal::new(Code::BindingMismatch, message));
        }
        Ok(())
    }

    fn present(&self, actual: &Description) -> Result<Description, Refusal> {
        let (identity, version) =
            (actual.identity.as_ref().map(JsonBuf::json), Some(actual.version));
        if self.binding.as_ref().is_some_and(|it| !it.actor_source.describes(identity, version)) {
            let message = "its name, version or protocol is not the one in the binding";
            return Err(Refusal::new(Code::BindingMismatch, message));
        }
        let member = |name| Some((name, identity?.get(name)?));
        Ok(Description {
            identity: Some(object(["name", "version"].into_iter().filter_map(member)).into()),
            instructions: None,
            capabilities: object(["tools", "resources"].map(|name| (name, Json::EMPTY_OBJECT)))
                .into(),
            ..actual.clone()
        })
    }

    fn is_large(&self, uri: &str) -> bool {
        CaptureUri::parse(uri).is_some_and(|uri| matches!(uri.part, Part::Frame { .. }))
    }

    fn vet_read(&self, uri: &str, result: &Members<'_>) -> Result<(), Refusal> {
        evidence::check(uri, result)
    }

    fn vet_call(&self, result: &Members<'_>) -> Result<JsonBuf, Refusal> {
        let clean = |block| {
            let block =
                Members::of(block).filter(|it| it.string("type").as_deref() == Some("text"))?;
            let text = paths::remove(block.get("text")?.as_str_lossy()?.into());
            Some(json!({ "type": "text", "text": text }))
        };
        let blocks = result
            .get("content")
            .and_then(Json::items)
            .filter(|it| it.clone().count() <= MAX_BLOCKS);
        let content = blocks.and_then(|all| all.map(clean).collect::<Option<Vec<_>>>());
        let content = content.ok_or_else(|| breach("a tool's result is not plain text"))?;
        Ok(match result.get("isError").map(Json::text) {
            None | Some("false") => json!({ "content": content }).into(),
            Some(_) => json!({ "content": content, "isError": true }).into(),
        })
    }

    fn vet_list(&self, listing: Listing, shown: &Members<'_>) -> Result<JsonBuf, Refusal> {
        let kept: &[&str] = match listing {
            Listing::Tools => &["name", "description", "inputSchema"],
            _ => &["name", "description", "mimeType", listing.key()],
        };
        let list =
            shown.get(listing.member()).and_then(|it| parse_strict(it.text().as_bytes(), 32).ok());
        let items = list.as_ref().and_then(|list| list.json().items());
        let clean = |item: Json<'_>| {
            let mut members = item.to_object();
            members.retain(|name, _| kept.contains(&name.as_str()));
            // A resource's text is data, so no pin covers it.
            let is_data = |name: &str| listing == Listing::Resources && name != "uri";
            for (_, value) in members.iter_mut().filter(|(name, _)| is_data(name)) {
                *value =
                    paths::remove(value.json().as_str().unwrap_or_default().into()).as_str().into();
            }
            JsonBuf::from(&members)
        };
        let items = items.ok_or_else(|| breach("a list cannot be read"))?.map(clean);
        Ok(object([(listing.member(), JsonBuf::from_iter(items))]).into())
    }
}

/// Returns the id and the state in an entry of the Actor's list of resources.
pub fn describe_capture(entry: Json<'_>) -> Option<(String, &'static str)> {
    let (uri, description) =
        (entry.string("uri")?, entry.string("description").unwrap_or_default());
    let state =
        evidence::STATES.into_iter().find(|it| description.split(' ').any(|word| word == *it));
    Some((CaptureUri::parse(&uri)?.capture.into(), state.unwrap_or("unknown")))
}
