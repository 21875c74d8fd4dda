//! Taking out of a result what the session could not use. All else stays as it was written.

use std::borrow::Cow;

use serde_json::json;

use super::{
    ARGUMENTS, Completed, Completion, Listing, PROMPT, RESOURCE, Server, TOOL, Upstream, expand,
    named, templated, unreadable,
};
use crate::domain::{Code, Refusal};
use crate::engine::Authority;
use crate::policy::Attribute;
use crate::protocol::raw::{self, Members};
use crate::protocol::{Json, parse_strict};

/// The members of a result that are looked at.
pub const READ: [&str; 12] = [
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

/// MCP prescribes this limit.
const MAX_SUGGESTIONS: usize = 100;

pub struct Filter<'a> {
    pub server: &'a Server,
    pub authority: Authority<'a>,
    /// Whether a link or a resource was taken out.
    pub withheld: bool,
}

impl Filter<'_> {
    fn target(&self) -> &str {
        &self.server.settings.name
    }

    fn fits(&self, uri: &str) -> bool {
        uri.len() <= self.server.settings.max_uri
    }

    /// Returns false if a read has nothing left.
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
        for item in items(result, listing.member())? {
            let name = Members::open(item, &[listing.key()]).and_then(|m| m.string(listing.key()));
            let Some(name) = name.filter(|name| self.fits(name)) else { continue };
            self.hold_to_pin(listing, &name, item)?;
            let request = match listing {
                Listing::Tools => named(self.target(), TOOL, &*name),
                Listing::Prompts => named(self.target(), PROMPT, &*name),
                Listing::Resources => named(self.target(), RESOURCE, &*name),
                Listing::Templates => templated(self.target(), &name),
            };
            shown.extend(self.server.lists(&self.authority, &request).then_some(item));
        }
        result.set(listing.member(), raw::array(&shown));
        Ok(())
    }

    /// A server can change a definition without saying so.
    fn hold_to_pin(&self, listing: Listing, name: &str, item: &str) -> Result<(), Refusal> {
        let pinned = self.server.pinned.as_ref().filter(|_| listing != Listing::Resources);
        let (Some(pinned), settings) = (pinned, &self.server.settings) else { return Ok(()) };
        let item = settings.redactor.json(item.to_owned());
        let item = parse_strict(item.as_bytes(), settings.max_depth).map_err(|_| unreadable())?;
        match pinned.compare_item(listing, name, item).as_slice() {
            [] => Ok(()),
            differences => Err(self.server.distrust(differences)),
        }
    }

    fn may_read(&self, uri: Option<String>) -> bool {
        let is_allowed = |uri: &str| self.authority.allows(&named(self.target(), RESOURCE, uri));
        uri.is_some_and(|uri| self.fits(&uri) && is_allowed(&uri))
    }

    fn may_read_contents(&self, contents: &str) -> bool {
        self.may_read(Members::open(contents, &["uri"]).and_then(|item| item.string("uri")))
    }

    /// Filters a read. Returns false if all that it had is gone.
    fn contents(&mut self, result: &mut Members<'_>) -> Result<bool, Refusal> {
        let mut kept = items(result, "contents")?;
        let count = kept.len();
        kept.retain(|item| self.may_read_contents(item));
        let is_left = !kept.is_empty() || count == 0;
        if kept.len() < count {
            self.withheld = true;
            result.set("contents", raw::array(&kept));
        }
        Ok(is_left)
    }

    /// Filters a tool's result or a prompt's message, whose `content` is a block or a list of them.
    fn content(&mut self, holder: &mut Members<'_>) -> Result<(), Refusal> {
        let content = holder.get("content").filter(|text| text.starts_with(['[', '{']));
        let Some(content) = content else { return Ok(()) };
        let listed = raw::items(content);
        let (is_list, mut any_withheld) = (listed.is_some(), false);
        let mut blocks: Vec<Cow<'_, str>> = Vec::new();
        for text in listed.unwrap_or_else(|| vec![content]) {
            let block = Members::open(text, &["uri", "resource"]).ok_or_else(unreadable)?;
            let is_allowed = block.get("uri").is_none_or(|uri| self.may_read(raw::string(uri)))
                && block.get("resource").is_none_or(|contents| self.may_read_contents(contents));
            any_withheld |= !is_allowed;
            let notice = || json!({ "type": "text", "text": withheld().to_json().to_string() });
            blocks.push(if is_allowed { text.into() } else { notice().to_string().into() });
        }
        if any_withheld {
            self.withheld = true;
            holder.set("content", if is_list { raw::array(&blocks) } else { blocks.concat() });
        }
        Ok(())
    }

    fn messages(&mut self, result: &mut Members<'_>) -> Result<(), Refusal> {
        let mut screened = Vec::new();
        for text in items(result, "messages")? {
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
        let mut values = items(&completion, "values")?;
        let count = values.len();
        values.truncate(MAX_SUGGESTIONS);
        values.retain(|value| raw::string(value).is_some_and(|value| self.may_take(asked, value)));
        if values.len() < count {
            result.set("completion", format!(r#"{{"values":{}}}"#, raw::array(&values)));
        }
        Ok(())
    }

    fn may_take(&self, asked: &Completion, value: String) -> bool {
        let mut arguments = asked.context.clone();
        arguments.insert(asked.argument.clone(), Json::String(value));
        let (target, limit) = (self.target(), self.server.settings.max_uri);
        match &asked.of {
            Completed::Prompt(name) => {
                let so_far = Attribute::PartialArguments(Cow::Owned(arguments));
                self.authority.allows(&named(target, PROMPT, &**name).with(ARGUMENTS, so_far))
            }
            Completed::Template { template, .. } => expand(template, &arguments, limit)
                .filter(|(_, used)| used.contains(&asked.argument.as_str()))
                .is_some_and(|(uri, _)| self.authority.allows(&templated(target, &uri))),
        }
    }
}

pub fn withheld() -> Refusal {
    let message = "A resource or a link was withheld here, since this session may not read it. \
        The request itself was carried out.";
    Refusal::new(Code::Denied, message)
}

fn items<'a>(object: &'a Members<'_>, name: &str) -> Result<Vec<&'a str>, Refusal> {
    object.get(name).and_then(raw::items).ok_or_else(unreadable)
}
