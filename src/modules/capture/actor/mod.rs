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
use crate::policy::{Attribute, Ceiling, OVERVIEW, Request, Vars};
use crate::protocol::raw::{self, Members};
use crate::protocol::{Json, Object, object, parse_strict};
use evidence::breach;
use uri::{CaptureUri, Part};

pub const PROFILE: &str = "lba-actor";
pub const CAPTURE_VARIABLE: &str = "capture";

const MAX_BLOCKS: usize = 64;
const POLL: &str = "poll_coordination_bus";
const READING_TOOLS: [&str; 3] = ["get_host_capabilities", "get_benchmark_series", POLL];
/// The broker refuses a list without it.
const WRITING_TOOL: &str = "post_coordination_note";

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
    binding: Option<Binding>,
}

impl fmt::Debug for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PROFILE)
    }
}

impl Actor {
    pub(super) fn new(binding: Option<Binding>) -> Self {
        Self { binding }
    }
}

/// A later Actor reads another run when `get_benchmark_series` is given an argument.
fn takes(tool: &str, arguments: &Object) -> bool {
    arguments.iter().all(|(name, value)| {
        let is_tail = |digits: &str| digits.parse().is_ok_and(|tail: u8| (1..=100).contains(&tail));
        tool == POLL && name == "tail" && matches!(value, Json::Number(digits) if is_tail(digits))
    })
}

impl Ceiling for Actor {
    fn permits(&self, request: &Request<'_>, vars: &Vars) -> bool {
        let bound = self
            .binding
            .as_ref()
            .map(|binding| &binding.capture_run_id)
            .or(vars.get(CAPTURE_VARIABLE));
        match (request.operation, request.get(request.operation), request.get(ARGUMENTS)) {
            (OVERVIEW, ..) => true,
            (TOOL, Some(Attribute::Text(name)), Some(Attribute::Any)) => {
                READING_TOOLS.contains(&&**name)
            }
            (TOOL, Some(Attribute::Text(name)), Some(Attribute::Arguments(arguments))) => {
                READING_TOOLS.contains(&&**name) && takes(name, arguments)
            }
            (RESOURCE, Some(Attribute::Text(text)), _) => {
                CaptureUri::parse(text).is_some_and(|uri| bound.is_some_and(|id| id == uri.capture))
            }
            (RESOURCE, Some(Attribute::Template(template)), _) => {
                uri::TEMPLATES.contains(&&**template)
            }
            _ => false,
        }
    }
}

impl Profile for Actor {
    fn listed_tools(&self) -> &[&str] {
        const CORE: [&str; 4] =
            [READING_TOOLS[0], READING_TOOLS[1], READING_TOOLS[2], WRITING_TOOL];
        &CORE
    }

    fn carries(&self, method: &str) -> bool {
        METHODS.contains(&method)
    }

    fn admit(&self, vars: &Vars) -> Result<(), Refusal> {
        match self.binding.as_ref().zip(vars.get(CAPTURE_VARIABLE)) {
            Some((binding, capture)) if *capture != binding.capture_run_id => Err(Refusal::new(
                Code::BindingMismatch,
                "This session's `capture` is not the one in the binding. Ask your operator for a new session.",
            )),
            _ => Ok(()),
        }
    }

    fn present(&self, found: &Description) -> Result<Description, Refusal> {
        let is_bound = |binding: &Binding| {
            binding.actor_source.describes(found.identity.as_ref(), Some(&found.version))
        };
        if !self.binding.as_ref().is_none_or(is_bound) {
            let message = "its name, version or protocol is not the one in the binding";
            return Err(Refusal::new(Code::BindingMismatch, message));
        }
        let member = |name| Some((name, found.identity.as_ref()?.get(name)?.clone()));
        Ok(Description {
            identity: Some(object(["name", "version"].into_iter().filter_map(member)).into()),
            instructions: None,
            capabilities: object(["tools", "resources"].map(|name| (name, Object::new().into()))),
            ..found.clone()
        })
    }

    fn is_large(&self, uri: &str) -> bool {
        CaptureUri::parse(uri).is_some_and(|uri| matches!(uri.part, Part::Frame { .. }))
    }

    fn vet_read(&self, uri: &str, result: &Members<'_>) -> Result<(), Refusal> {
        evidence::check(uri, result)
    }

    fn vet_call(&self, result: &Members<'_>) -> Result<String, Refusal> {
        let not_text = || breach("a tool's result is not plain text");
        let clean = |block: &str| {
            let block = Members::parse(block)
                .filter(|block| block.string("type").is_some_and(|kind| kind == "text"))?;
            Some(
                json!({ "type": "text", "text": paths::remove(raw::lossy_string(block.get("text")?)?) }),
            )
        };
        let blocks = result
            .get("content")
            .and_then(raw::items)
            .filter(|all| all.len() <= MAX_BLOCKS)
            .ok_or_else(not_text)?;
        let content: Vec<_> =
            blocks.into_iter().map(clean).collect::<Option<_>>().ok_or_else(not_text)?;
        Ok(match result.get("isError") {
            None | Some("false") => json!({ "content": content }).to_string(),
            Some(_) => json!({ "content": content, "isError": true }).to_string(),
        })
    }

    fn vet_list(&self, listing: Listing, shown: &Members<'_>) -> Result<String, Refusal> {
        let kept: &[&str] = match listing {
            Listing::Tools => &["name", "description", "inputSchema"],
            _ => &["name", "description", "mimeType", listing.key()],
        };
        let items =
            shown.get(listing.member()).and_then(|items| parse_strict(items.as_bytes(), 32).ok());
        let Some(Json::Array(mut items)) = items else {
            return Err(breach("a list cannot be read"));
        };
        for item in &mut items {
            if let Json::Object(members) = item {
                members.retain(|name, _| kept.contains(&name.as_str()));
                // A resource's text is data, so no pin covers it.
                for (_, value) in members
                    .iter_mut()
                    .filter(|(name, _)| listing == Listing::Resources && *name != "uri")
                {
                    *value =
                        Json::String(paths::remove(value.as_str().unwrap_or_default().to_owned()));
                }
            }
        }
        Ok(Json::Object(object([(listing.member(), Json::Array(items))])).to_string())
    }
}

/// The id and the state in an entry of the Actor's list of resources.
pub fn describe_capture(entry: &Json) -> Option<(&str, &'static str)> {
    let uri = CaptureUri::parse(entry.get("uri")?.as_str()?)?;
    let words = || entry.get("description").and_then(Json::as_str).unwrap_or_default().split(' ');
    let state = evidence::STATES.into_iter().find(|state| words().any(|word| word == *state));
    Some((uri.capture, state.unwrap_or("unknown")))
}
