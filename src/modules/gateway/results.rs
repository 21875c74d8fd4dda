//! Taking out of a result what the session could not use. All else stays as it was written.

use std::borrow::Cow;

use serde_json::json;

use super::request::{Completed, Completion, Upstream};
use super::rules::{ARGUMENTS, PROMPT, RESOURCE, TOOL, named};
use super::server::Server;
use super::template::expand;
use super::upstream::{Listing, unreadable};
use crate::domain::{Code, Refusal};
use crate::engine::Authority;
use crate::policy::Attribute;
use crate::protocol::raw::{self, Members};
use crate::protocol::{Json, parse_strict};

/// The members of a result that are looked at.
pub(super) const READ: [&str; 12] = [
    "resultType",
    "inputRequests",
    "requestState",
    "content",
    "contents",
    "messages",
    "completion",
    "tools",
    "prompts",
    "resources",
    "resourceTemplates",
    "_meta",
];

/// As MCP prescribes.
const MAX_SUGGESTIONS: usize = 100;

pub(super) struct Filter<'a> {
    pub server: &'a Server,
    pub authority: Authority<'a>,
    /// Whether a link or a resource was taken out.
    pub withheld: bool,
}

impl Filter<'_> {
    fn target(&self) -> &str {
        &self.server.settings.name
    }

    /// False if a read has nothing left.
    pub fn all(&mut self, request: &Upstream, result: &mut Members<'_>) -> Result<bool, Refusal> {
        match request {
            Upstream::List(listing, _) => self.list(*listing, result)?,
            Upstream::Call(TOOL, ..) => self.content(result)?,
            Upstream::Call(..) => self.messages(result)?,
            Upstream::Read(_) => return self.contents(result),
            Upstream::Complete(asked) => self.completion(asked, result)?,
            Upstream::Subscribe(_) | Upstream::SetLevel(_) => {}
        }
        Ok(true)
    }

    /// The cursor stays, even if this leaves the page empty.
    pub fn list(&self, listing: Listing, result: &mut Members<'_>) -> Result<(), Refusal> {
        let mut shown = Vec::new();
        for item in result.get(listing.member()).and_then(raw::items).ok_or_else(unreadable)? {
            let name = Members::open(item, &[listing.key()]).and_then(|m| m.string(listing.key()));
            let Some(name) = name.filter(|name| name.len() <= self.server.settings.max_uri) else {
                continue;
            };
            self.hold_to_pin(listing, &name, item)?;
            let request = match listing {
                Listing::Tools => named(self.target(), TOOL, &*name),
                Listing::Prompts => named(self.target(), PROMPT, &*name),
                Listing::Resources => named(self.target(), RESOURCE, &*name),
                Listing::Templates => {
                    named(self.target(), RESOURCE, Attribute::Template((&name).into()))
                }
            };
            shown.extend(self.server.lists(&self.authority, &request).then_some(item));
        }
        let shown = raw::array(&shown);
        result.set(listing.member(), shown);
        Ok(())
    }

    /// A server can change a definition without saying so.
    fn hold_to_pin(&self, listing: Listing, name: &str, item: &str) -> Result<(), Refusal> {
        let Some(pinned) = self.server.pinned.as_ref().filter(|_| listing != Listing::Resources)
        else {
            return Ok(());
        };
        let item = self.server.settings.redactor.json(item.to_owned());
        let item = parse_strict(item.as_bytes(), self.server.settings.max_depth)
            .map_err(|_| unreadable())?;
        match pinned.compare_item(listing, name, item).as_slice() {
            [] => Ok(()),
            differences => Err(self.server.distrust(differences)),
        }
    }

    fn may_read(&self, uri: Option<String>) -> bool {
        let uri = uri.filter(|uri| uri.len() <= self.server.settings.max_uri);
        uri.is_some_and(|uri| self.authority.allows(&named(self.target(), RESOURCE, &*uri)))
    }

    fn may_read_contents(&self, contents: &str) -> bool {
        self.may_read(Members::open(contents, &["uri"]).and_then(|item| item.string("uri")))
    }

    /// For `resources/read`. False if all that it had is gone.
    fn contents(&mut self, result: &mut Members<'_>) -> Result<bool, Refusal> {
        let mut items = result.get("contents").and_then(raw::items).ok_or_else(unreadable)?;
        let count = items.len();
        items.retain(|item| self.may_read_contents(item));
        let is_left = !items.is_empty() || count == 0;
        if items.len() < count {
            self.withheld = true;
            let kept = raw::array(&items);
            result.set("contents", kept);
        }
        Ok(is_left)
    }

    /// For a tool's result and a prompt's message, whose `content` is a block or a list of them.
    fn content(&mut self, holder: &mut Members<'_>) -> Result<(), Refusal> {
        let Some(content) = holder.get("content").filter(|text| text.starts_with(['[', '{']))
        else {
            return Ok(());
        };
        let listed = raw::items(content);
        let (is_list, mut any_withheld) = (listed.is_some(), false);
        let mut blocks: Vec<Cow<'_, str>> = Vec::new();
        for text in listed.unwrap_or_else(|| vec![content]) {
            let block = Members::open(text, &["uri", "resource"]).ok_or_else(unreadable)?;
            let is_allowed = block.get("uri").is_none_or(|uri| self.may_read(raw::string(uri)))
                && block.get("resource").is_none_or(|contents| self.may_read_contents(contents));
            any_withheld |= !is_allowed;
            blocks.push(match is_allowed {
                true => text.into(),
                false => json!({ "type": "text", "text": withheld().to_json().to_string() })
                    .to_string()
                    .into(),
            });
        }
        if any_withheld {
            self.withheld = true;
            let content = if is_list { raw::array(&blocks) } else { blocks.concat() };
            holder.set("content", content);
        }
        Ok(())
    }

    fn messages(&mut self, result: &mut Members<'_>) -> Result<(), Refusal> {
        let mut screened = Vec::new();
        for text in result.get("messages").and_then(raw::items).ok_or_else(unreadable)? {
            let mut message = Members::open(text, &["content"]).ok_or_else(unreadable)?;
            self.content(&mut message)?;
            screened.push(message.to_json());
        }
        result.set("messages", raw::array(&screened));
        Ok(())
    }

    /// Suggestions are names of what exists, so only those that the session could use are kept.
    fn completion(&self, asked: &Completion, result: &mut Members<'_>) -> Result<(), Refusal> {
        let completion = result.get("completion").and_then(|text| Members::open(text, &["values"]));
        let completion = completion.ok_or_else(unreadable)?;
        let mut values = completion.get("values").and_then(raw::items).ok_or_else(unreadable)?;
        let count = values.len();
        values.truncate(MAX_SUGGESTIONS);
        values.retain(|value| raw::string(value).is_some_and(|value| self.may_take(asked, value)));
        if values.len() < count {
            let kept = format!(r#"{{"values":{}}}"#, raw::array(&values));
            result.set("completion", kept);
        }
        Ok(())
    }

    fn may_take(&self, asked: &Completion, value: String) -> bool {
        let mut arguments = asked.context.clone();
        arguments.insert(asked.argument.clone(), Json::String(value));
        match &asked.of {
            Completed::Prompt(name) => {
                let so_far = Attribute::PartialArguments(Cow::Owned(arguments));
                self.authority
                    .allows(&named(self.target(), PROMPT, &**name).with(ARGUMENTS, so_far))
            }
            Completed::Template { template, .. } => {
                let expanded = expand(template, &arguments, self.server.settings.max_uri);
                expanded.filter(|(_, used)| used.contains(&asked.argument.as_str())).is_some_and(
                    |(uri, _)| {
                        self.authority.allows(&named(
                            self.target(),
                            RESOURCE,
                            Attribute::Template(uri.into()),
                        ))
                    },
                )
            }
        }
    }
}

pub(super) fn withheld() -> Refusal {
    let message = "A resource or a link was withheld here, since this session may not read it. \
        The request itself was carried out.";
    Refusal::new(Code::Denied, message)
}
