//! Taking out of a result what the session could not use. All else stays as it was written.

use std::borrow::Cow;

use serde_json::json;

use super::{
    ARGUMENTS, Completed, Completion, Listing, PROMPT, RESOURCE, Server, TOOL, Upstream, expand,
    named, needs_task, templated, unreadable,
};
use crate::domain::{Code, Refusal};
use crate::engine::{Authority, Denial};
use crate::policy::{Attribute, PatternSyntax, Uris};
use crate::protocol::{Json, JsonBuf, Members, object, parse_strict};
use crate::server::RequestContext;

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
const MAX_NOTICES: usize = 8;

pub struct Filter<'a> {
    pub server: &'a Server,
    pub context: &'a RequestContext,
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
            Upstream::Call(TOOL, ..) => {
                self.content(result, self.server.settings.passes_embedded)?
            }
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
            // We run its task ourselves, and a client that was told of it might not call the tool.
            let plain = || {
                Members::of(item)
                    .filter(|_| needs_task(item))
                    .map_or(item.into(), |it| it.without("execution").into())
            };
            shown.extend(self.server.lists(&self.authority, &request).then::<JsonBuf, _>(plain));
        }
        result.set(listing.member(), JsonBuf::from_iter(shown));
        Ok(())
    }

    /// A server can change a definition without saying so.
    fn hold_to_pin(&self, listing: Listing, name: &str, item: Json<'_>) -> Result<(), Refusal> {
        let pinned = self.server.pinned.as_ref().filter(|_| listing != Listing::Resources);
        let (Some(pinned), settings) = (pinned, &self.server.settings) else { return Ok(()) };
        let item = settings.redactor.json(item.into());
        let item = parse_strict(item.json().text().as_bytes(), settings.max_depth)
            .map_err(|_| unreadable())?;
        match pinned.compare_item(listing, name, item).as_slice() {
            [] => Ok(()),
            differences => Err(self.server.distrust(differences)),
        }
    }

    fn may_read(&self, uri: Option<Json<'_>>) -> bool {
        let is_allowed = |uri: &str| self.authority.allows(&named(self.target(), RESOURCE, uri));
        uri.and_then(Json::as_str).is_some_and(|uri| self.fits(&uri) && is_allowed(&uri))
    }

    fn may_read_contents(&self, contents: Json<'_>) -> bool {
        Members::open(contents, &["uri"]).is_some_and(|item| self.may_read(item.get("uri")))
    }

    /// Filters a read. Returns false if all that it had is gone.
    fn contents(&mut self, result: &mut Members<'_>) -> Result<bool, Refusal> {
        let mut kept: Vec<_> = items(result, "contents")?.collect();
        let count = kept.len();
        kept.retain(|item| self.may_read_contents(*item));
        let is_left = !kept.is_empty() || count == 0;
        if kept.len() < count {
            self.withheld = true;
            result.set("contents", JsonBuf::from_iter(kept));
        }
        Ok(is_left)
    }

    /// Filters a tool's result or a prompt's message, whose `content` is a block or a list of them.
    /// With `passes`, only a `deny` keeps a block out.
    fn content(&mut self, holder: &mut Members<'_>, passes: bool) -> Result<(), Refusal> {
        let content = holder.get("content").filter(|it| it.text().starts_with(['[', '{']));
        let Some(content) = content else { return Ok(()) };
        let alone = content.is_object().then_some(content);
        let blocks = || content.items().into_iter().flatten().chain(alone);
        let allowed =
            blocks().map(|block| self.may_show(block, passes)).collect::<Result<Vec<_>, _>>()?;
        if allowed.contains(&false) {
            self.withheld = true;
            let notice =
                JsonBuf::from(json!({ "type": "text", "text": withheld().to_json().to_string() }));
            // A notice is larger than the smallest link, so only the first few get one.
            let mut notices = std::iter::repeat_n(notice.json(), MAX_NOTICES);
            let show = |(block, is_allowed)| if is_allowed { Some(block) } else { notices.next() };
            let content = alone.map_or_else(
                || blocks().zip(allowed).filter_map(show).collect(),
                |_| notice.clone(),
            );
            holder.set("content", content);
        }
        Ok(())
    }

    fn may_show(&self, block: Json<'_>, passes: bool) -> Result<bool, Refusal> {
        let block = Members::open(block, &["uri", "resource"]).ok_or_else(unreadable)?;
        let may_name = |uri: Option<Json<'_>>, has_contents: bool| {
            let Some(uri) = uri.and_then(Json::as_str).filter(|uri| self.fits(uri)) else {
                return false;
            };
            let request = named(self.target(), RESOURCE, &*uri);
            let is_allowed = match self.authority.evaluate(&request) {
                // Only "*" takes a URI that is not canonical, and a server must not get that suggested.
                Ok(_) => {
                    passes || Uris.objection(&uri).is_some() || self.context.learn(&request).is_ok()
                }
                Err(denial) => passes && !matches!(denial, Denial::Forbidden(_)),
            };
            // Nobody has approved a read of it.
            is_allowed && !(has_contents && self.authority.asking(&request).is_some())
        };
        let may_embed = |contents| {
            Members::open(contents, &["uri"]).is_some_and(|it| may_name(it.get("uri"), true))
        };
        Ok(block.get("uri").is_none_or(|uri| may_name(Some(uri), false))
            && block.get("resource").is_none_or(may_embed))
    }

    fn messages(&mut self, result: &mut Members<'_>) -> Result<(), Refusal> {
        let mut notices = 0;
        let screened = items(result, "messages")?.filter_map(|message| {
            let Some(mut message) = Members::open(message, &["content"]) else {
                return Some(Err(unreadable()));
            };
            let checked = self.content(&mut message, false);
            notices += usize::from(message.is_changed());
            (!message.is_changed() || notices <= MAX_NOTICES).then(|| checked.map(|()| message))
        });
        result.set("messages", screened.collect::<Result<JsonBuf, _>>()?);
        Ok(())
    }

    /// Suggestions are names of what exists, so only those that the session could use are kept.
    fn completion(&self, asked: &Completion, result: &mut Members<'_>) -> Result<(), Refusal> {
        let completion = result.get("completion").and_then(|text| Members::open(text, &["values"]));
        let completion = completion.ok_or_else(unreadable)?;
        let all = items(&completion, "values")?;
        let may_take =
            |value: &Json<'_>| value.as_str().is_some_and(|it| self.may_take(asked, &it));
        let kept: Vec<_> = all.clone().take(MAX_SUGGESTIONS).filter(may_take).collect();
        if kept.len() < all.count() {
            result.set("completion", object([("values", JsonBuf::from_iter(kept))]));
        }
        Ok(())
    }

    fn may_take(&self, asked: &Completion, value: &str) -> bool {
        let mut arguments = asked.context.clone();
        arguments.insert(asked.argument.clone(), value.into());
        let (target, limit) = (self.target(), self.server.settings.max_uri);
        match &asked.of {
            Completed::Prompt(name) => {
                let so_far = Attribute::PartialArguments(Cow::Owned((&arguments).into()));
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
        The request itself was carried out. To get what a tool embeds, ask your operator for \
        embedded_resources = \"pass\" on this server.";
    Refusal::new(Code::Denied, message)
}

fn items<'a>(
    holder: &'a Members<'_>,
    name: &str,
) -> Result<impl Iterator<Item = Json<'a>> + Clone + use<'a>, Refusal> {
    holder.get(name).and_then(Json::items).ok_or_else(unreadable)
}
