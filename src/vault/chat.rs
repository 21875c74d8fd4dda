//! What we publish in a channel: messages, and changes to them.

use nostr::event::{Event, Tag};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{
    Amend, Amendment, Attachment, Diff, Form, OpenConversation, Reply, Resend, SendMessage,
    SetCanvas, Signed, Vault,
};
use crate::domain::{ChannelId, Code, EventId, Refusal, kind, random};
use crate::engine::Permit;
use crate::os;

impl Vault {
    pub fn sign_message(&self, permit: Permit<SendMessage>) -> Result<Signed, Refusal> {
        let (message, permit) = self.verifier.spend(permit, os::now())?;
        let SendMessage { channel, mut content, form, reply, mentions, attachments, distinct } =
            message;
        let mut tags = vec![channel_tag(channel)];
        if let Some(Reply { root, parent, .. }) = reply {
            let marked = |id: EventId, marker: &str| Tag::custom("e", [&id.to_hex(), "", marker]);
            tags.extend((root != parent).then(|| marked(root, "root")));
            tags.push(marked(parent, "reply"));
        }
        tags.extend(mentions.iter().map(|key| Tag::custom("p", [key.to_hex()])));
        if reply.is_some_and(|reply| reply.broadcast) {
            tags.push(Tag::custom("broadcast", ["1"]));
        }
        for attachment in &attachments {
            tags.push(imeta(attachment));
            content +=
                &format!("{}{}", if content.is_empty() { "" } else { "\n" }, link_to(attachment));
        }
        let kind = match form {
            Form::Diff(diff) => {
                let Diff { repo, commit, file, description } = *diff;
                let details = [
                    ("repo", Some(repo)),
                    ("commit", Some(commit)),
                    ("file", file),
                    ("description", description),
                ];
                tags.extend(
                    details
                        .into_iter()
                        .filter_map(|(name, value)| Some(Tag::custom(name, [value?]))),
                );
                kind::DIFF
            }
            _ if reply.is_some_and(|reply| reply.in_forum) => kind::FORUM_COMMENT,
            Form::Topic if reply.is_none() => kind::FORUM_POST,
            _ => kind::CHAT_MESSAGE,
        };
        Ok(Signed::new(self.sign_in_chat(kind, &content, tags, None, distinct)?, Some(permit)))
    }

    pub fn sign_conversation(&self, permit: Permit<OpenConversation>) -> Result<Signed, Refusal> {
        let (OpenConversation, permit) = self.verifier.spend(permit, os::now())?;
        Ok(Signed::new(self.open_conversation()?, Some(permit)))
    }

    pub(super) fn open_conversation(&self) -> Result<Event, Refusal> {
        let message = "This agent has no owner. Ask your operator to set `auth_tag` or `owner`.";
        let owner = self.owner().ok_or_else(|| Refusal::new(Code::Unsupported, message))?;
        // The relay answers a repeated event without the conversation's id.
        let tags =
            vec![Tag::custom("p", [owner.to_hex()]), Tag::identifier(hex::encode(random::<16>()?))];
        self.sign_in_chat(kind::OPEN_CONVERSATION, "", tags, None, false)
    }

    pub fn sign_canvas(&self, permit: Permit<SetCanvas>) -> Result<Signed, Refusal> {
        let (SetCanvas { channel, content, after }, permit) =
            self.verifier.spend(permit, os::now())?;
        let tags = vec![channel_tag(channel)];
        Ok(Signed::new(
            self.sign_in_chat(kind::CANVAS, &content, tags, after, false)?,
            Some(permit),
        ))
    }

    pub fn sign_amendment(&self, permit: Permit<Amend>) -> Result<Signed, Refusal> {
        let (amend, permit) = self.verifier.spend(permit, os::now())?;
        let Amend { channel, message, amendment, distinct } = amend;
        let (h, e) = (channel_tag(channel), |id| Tag::event(id));
        let (kind, content, tags, after) = match amendment {
            Amendment::Edit { content, after } => {
                (kind::EDIT, content, vec![h, e(message)], Some(after))
            }
            Amendment::Delete => (kind::DELETE_MESSAGE, String::new(), vec![h, e(message)], None),
            Amendment::React(emoji) => (kind::REACTION, emoji, vec![e(message)], None),
            Amendment::Unreact(id) => (kind::DELETION, String::new(), vec![e(id)], None),
        };
        Ok(Signed::new(self.sign_in_chat(kind, &content, tags, after, distinct)?, Some(permit)))
    }

    /// Reads the text of [`Signed::to_saved`]. Returns `None` unless it is a message that this key
    /// has signed. The rules are then asked about the channel that the signature covers.
    pub fn read_saved(&self, saved: &RawValue) -> Option<Resend> {
        let (_verb, event): (IgnoredAny, Event) = serde_json::from_str(saved.get()).ok()?;
        let is_message = matches!(
            event.kind.as_u16(),
            kind::CHAT_MESSAGE | kind::FORUM_POST | kind::FORUM_COMMENT | kind::DIFF
        );
        (is_message && event.pubkey == self.public_key() && event.verify().is_ok()).then_some(())?;
        let channels: Vec<&Tag> = event.tags.iter().filter(|tag| tag.kind() == "h").collect();
        let [only] = channels.as_slice() else { return None };
        let channel = only.content()?.parse().ok()?;
        Some(Resend { event, channel })
    }

    /// Returns the same event under the lease of a new permit. Nothing is signed.
    pub fn renew(&self, permit: Permit<Resend>) -> Result<Signed, Refusal> {
        let (Resend { event, .. }, permit) = self.verifier.spend(permit, os::now())?;
        Ok(Signed::new(event, Some(permit)))
    }

    pub(super) fn sign_in_chat(
        &self,
        kind: u16,
        content: &str,
        mut tags: Vec<Tag>,
        after: Option<u64>,
        distinct: bool,
    ) -> Result<Event, Refusal> {
        // This applies whatever a module checked, and wherever the tags came from.
        self.screen(content)?;
        tags.iter().flat_map(Tag::as_slice).try_for_each(|value| self.screen(value))?;

        let mut event = self.draft(after, kind, content, self.attested(&tags))?;
        if distinct || !self.is_new(&mut event) {
            // Equal text in one second would be one event. A later time would reorder the chat.
            tags.push(Tag::custom("nonce", [hex::encode(random::<8>()?)]));
            event = self.draft(after, kind, content, self.attested(&tags))?;
        }
        self.sign(event)
    }
}

fn imeta(Attachment { name, url, media_type, digest, size, dimensions }: &Attachment) -> Tag {
    let digest = hex::encode(digest);
    let fields = [
        format!("url {url}"),
        format!("m {media_type}"),
        format!("x {digest}"),
        format!("size {size}"),
    ];
    let dimensions = dimensions.iter().map(|it| format!("dim {it}"));
    Tag::custom("imeta", fields.into_iter().chain(dimensions).chain([format!("filename {name}")]))
}

/// Buzz's clients show an attachment where the text links to it.
fn link_to(Attachment { name, url, media_type, .. }: &Attachment) -> String {
    let escaped = name
        .chars()
        .flat_map(|c| r"\[]()<>`*_~&!".contains(c).then_some('\\').into_iter().chain([c]));
    match media_type.split_once('/') {
        Some((kind @ ("image" | "video"), _)) => format!("![{kind}]({url})"),
        _ => format!("[{}]({url})", String::from_iter(escaped)),
    }
}

pub(super) fn channel_tag(channel: ChannelId) -> Tag {
    Tag::custom("h", [channel.to_string()])
}
