//! `send_message`.

use serde_json::{Value, json};

use super::arguments::Arguments;
use super::call::Call;
use super::channel_types::ChannelType;
use super::idempotency::digest;
use super::mentions::{MAX_MENTIONS, Mention, Mentions, Report};
use super::roster::Roster;
use crate::domain::{ChannelId, EventId, Refusal};
use crate::vault::{Form, Reply, SendMessage};

const MAX_ATTACHMENTS: usize = 10;
/// The most that a frame holds besides its text, mentions and files, and for each file besides its name.
const ROOM_FOR_TAGS: usize = 1_536;
const ROOM_FOR_FILE: usize = 1_536;

struct Post<'a> {
    content: &'a str,
    channel: ChannelId,
    reply_to: Option<EventId>,
    mentions: Vec<Mention<'a>>,
    broadcast: bool,
    attachments: Vec<&'a str>,
    idempotency_key: Option<&'a str>,
}

impl<'a> Post<'a> {
    fn parse(given: &Arguments<'a>) -> Result<Self, Refusal> {
        let parse_all = |entries: Vec<_>| entries.into_iter().map(Mention::parse).collect();
        let attachments = given.list("attachments", MAX_ATTACHMENTS)?;
        Ok(Self {
            content: if attachments.is_empty() {
                given.content()?
            } else {
                given.text("content")?
            },
            attachments,
            channel: given.channel()?,
            reply_to: given.optional_event("reply_to")?,
            mentions: given.list("mentions", MAX_MENTIONS).and_then(parse_all)?,
            broadcast: given.flag("broadcast")?,
            idempotency_key: given.optional("idempotency_key")?,
        })
    }

    /// Two calls ask for the same post exactly when these are equal, also across a restart.
    fn fingerprint(&self) -> String {
        let describe = |mention: &Mention<'_>| match mention {
            Mention::Key(key) => json!({ "key": key }),
            Mention::Name(name) => json!({ "name": name }),
        };
        let mentions: Vec<Value> = self.mentions.iter().map(describe).collect();
        let Self { content, channel, reply_to, broadcast, .. } = self;
        let mut text = json!([content, channel, reply_to, mentions, broadcast]).to_string();
        text.extend(self.attachments.iter().map(|handle| json!(handle).to_string()));
        digest(&text)
    }
}

impl Call<'_> {
    pub async fn send_message(&self) -> Result<Value, Refusal> {
        let post = Post::parse(&self.given)?;
        let keyed = post.idempotency_key.map(|key| (key, post.fingerprint()));
        self.post_in(post.channel, keyed, self.compose(&post)).await
    }

    /// Returns what to sign, and the tool's result less the event's id.
    async fn compose(&self, post: &Post<'_>) -> Result<(SendMessage, Value), Refusal> {
        let Post { channel, content, broadcast, .. } = *post;
        let mentions = Mentions::find(&post.mentions, content)?;
        let files = self.custody.files.find(self.context.session(), &post.attachments)?;
        let size = json!(content).to_string().len();
        self.relay.check_room(channel, size)?;
        let reply = self.place_reply(post.reply_to, channel, broadcast).await?;
        let mut mentions = match mentions.needs_roster() {
            true => mentions.resolve(&Roster::fetch(self.relay, channel).await?)?,
            false => mentions.resolve(&Roster::default())?,
        };
        let channel_type = self.relay.channel_type(channel).await?;
        mentions.notify_parties(&channel_type);
        let form = if channel_type == ChannelType::Forum { Form::Topic } else { Form::Chat };
        let (message, result) = draft((channel, reply), content, form, mentions);
        if !files.is_empty() {
            let names = files.iter().map(|it| ROOM_FOR_FILE + 5 * it.name.len()).sum::<usize>();
            self.relay
                .check_room(channel, size + ROOM_FOR_TAGS + 80 * message.mentions.len() + names)?;
        }
        // This comes last, so that no file is stored for a message that is refused.
        Ok((
            SendMessage { attachments: self.relay.upload_all(channel, &files).await?, ..message },
            result,
        ))
    }

    pub async fn place_reply(
        &self,
        parent: Option<EventId>,
        channel: ChannelId,
        broadcast: bool,
    ) -> Result<Option<Reply>, Refusal> {
        let Some(parent) = parent else { return Ok(None) };
        self.relay.message(parent, Some(channel)).await?.place_reply(channel, broadcast).map(Some)
    }
}

/// Returns a message with no attachment, and the tool's result less the event's id.
pub fn draft(
    (channel, reply): (ChannelId, Option<Reply>),
    content: &str,
    form: Form,
    mentions: Report,
) -> (SendMessage, Value) {
    let result = json!({ "channel": channel, "root": reply.map(|reply| reply.root), "accepted": true, "mentions": mentions });
    let (content, mentions, attachments) = (content.to_owned(), mentions.notified, Vec::new());
    (SendMessage { channel, content, form, reply, mentions, attachments, distinct: false }, result)
}
