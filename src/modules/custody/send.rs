//! `send_message`.

use serde_json::{Value, json};

use super::arguments::Arguments;
use super::call::Call;
use super::channel_types::ChannelType;
use super::idempotency::{Claim, DeliveryState, Outcome, Record, digest};
use super::mentions::{MAX_MENTIONS, Mention, Mentions, Report};
use super::roster::Roster;
use super::tools::SEND_MESSAGE;
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::Action;
use crate::os;
use crate::policy::Request;
use crate::vault::{Form, Reply, SendMessage, Signed, in_channel};

/// A refused event older than this is signed afresh. Buzz takes none older than 15 minutes.
pub const MAX_RESEND_AGE_SECONDS: u64 = 10 * 60;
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

/// A call that repeats the `idempotency_key` of a message that is stored. It is not charged.
struct Repeat(ChannelId);

impl Action for Repeat {
    fn request(&self) -> Request<'_> {
        in_channel(SEND_MESSAGE, Some(self.0))
    }

    fn audit_name(&self) -> Option<&str> {
        Some("repeat_message")
    }

    fn is_metered(&self) -> bool {
        false
    }
}

impl Call<'_> {
    pub async fn send_message(&self) -> Result<Value, Refusal> {
        self.noting_speech(self.send_once().await)
    }

    pub fn noting_speech(&self, result: Result<Value, Refusal>) -> Result<Value, Refusal> {
        if result.as_ref().err().is_none_or(|refusal| refusal.code == Code::OutcomeUnknown) {
            self.context.session().note_spoken();
        }
        result
    }

    async fn send_once(&self) -> Result<Value, Refusal> {
        let post = Post::parse(&self.given)?;
        let Some(key) = post.idempotency_key else {
            let (message, result) = self.compose(&post).await?;
            return self.post(&message, result).await;
        };
        let claim = self.custody.idempotency.claim(self.context.session(), key).await;
        let fingerprint = post.fingerprint();
        // A refused post gives up its key to other text, and to a fresh signature.
        let holds_key = |record: &Record| {
            let age = os::now().unix_seconds().saturating_sub(record.signed_at);
            record.outcome != Outcome::Refused
                || (record.fingerprint == fingerprint && age <= MAX_RESEND_AGE_SECONDS)
        };
        match claim.record().filter(holds_key) {
            None => self.post_with_key(&post, fingerprint, &claim).await,
            Some(record) if record.fingerprint == fingerprint => {
                self.repeat(&post, record, &claim).await
            }
            Some(other) => Err(Refusal::invalid(format!(
                "This idempotency_key belongs to another message, event {}, so nothing was posted \
                now. Repeat that call unchanged, or use a new key.",
                other.id
            ))),
        }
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

    /// Posts a message that has no idempotency key.
    pub async fn post(&self, message: &SendMessage, result: Value) -> Result<Value, Refusal> {
        let (id, state) = self.relay.publish(&|distinct| self.sign(message, distinct)).await?;
        state.answer(with_id(result, id), || outcome_unknown(id, false))
    }

    fn sign(&self, message: &SendMessage, distinct: bool) -> Result<Signed, Refusal> {
        let permit = self.context.authorize(SendMessage { distinct, ..message.clone() })?;
        self.custody.vault.sign_message(permit)
    }

    /// Each event is recorded before it is sent, so no crash can make a retry sign another.
    async fn post_with_key(
        &self,
        post: &Post<'_>,
        fingerprint: String,
        claim: &Claim<'_>,
    ) -> Result<Value, Refusal> {
        let (message, result) = self.compose(post).await?;
        let mut distinct = false;
        loop {
            claim.forget();
            let event = self.sign(&message, distinct)?;
            let record = Record {
                fingerprint: fingerprint.clone(),
                id: event.id(),
                signed_at: event.created_at(),
                result: result.clone(),
                outcome: Outcome::Unknown,
                event: event.to_saved(),
            };
            claim.begin(&record).await?;
            match self.relay.deliver(&event, false).await {
                // Another process with this key did the same in the same second.
                DeliveryState::Collided if !distinct => distinct = true,
                state => return self.finish(record, self.relay.record(&event, state), claim).await,
            }
        }
    }

    async fn repeat(
        &self,
        post: &Post<'_>,
        mut record: Record,
        claim: &Claim<'_>,
    ) -> Result<Value, Refusal> {
        if record.outcome == Outcome::Stored {
            self.context.authorize(Repeat(post.channel)).map(drop)?;
            return Ok(with_id(record.result, record.id));
        }
        let saved = record.event.as_deref().and_then(|it| self.custody.vault.read_saved(it));
        let resend = saved.ok_or_else(|| outcome_unknown(record.id, false))?;
        let in_doubt = record.outcome == Outcome::Unknown;
        let event = match self.context.authorize(resend) {
            // Refusing to ask again does not make the first copy less likely to be there.
            Err(Refusal { retry_after, .. }) if in_doubt => {
                let unknown = outcome_unknown(record.id, self.can_settle(claim));
                return Err(Refusal { retry_after, ..unknown });
            }
            permit => self.custody.vault.renew(permit?)?,
        };
        if !in_doubt {
            record.outcome = Outcome::Unknown;
            claim.begin(&record).await?;
        }
        self.finish(record, self.relay.resend(&event, in_doubt).await, claim).await
    }

    async fn finish(
        &self,
        mut record: Record,
        state: DeliveryState,
        claim: &Claim<'_>,
    ) -> Result<Value, Refusal> {
        record.note(&state);
        claim.finish(&record).await;
        let Record { id, result, .. } = record;
        state.answer(with_id(result, id), || outcome_unknown(id, self.can_settle(claim)))
    }

    /// Without a journal, a retry after a drain would not be recognised.
    fn can_settle(&self, claim: &Claim<'_>) -> bool {
        claim.is_durable() || !self.custody.draining.is_cancelled()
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

fn with_id(mut result: Value, id: EventId) -> Value {
    if let Some(members) = result.as_object_mut() {
        members.insert("event_id".into(), json!(id));
    }
    result
}

fn outcome_unknown(id: EventId, can_settle: bool) -> Refusal {
    let advice = match can_settle {
        true => "Repeat the call now, with the same idempotency_key, to find out.",
        false => "Sending it again could post it twice.",
    };
    let message = format!("The relay did not confirm event {id}; it may be posted. {advice}");
    Refusal::new(Code::OutcomeUnknown, message).retryable(can_settle)
}
