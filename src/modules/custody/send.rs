//! `send_message`.

use std::time::Duration;

use serde_json::{Value, json};

use super::arguments::Arguments;
use super::call::Call;
use super::idempotency::DeliveryState::{Collided, Refused, Stored, Unknown};
use super::idempotency::Sent;
use super::mentions::{MAX_MENTIONS, Mention, Mentions};
use super::roster::Roster;
use super::tools::SEND_MESSAGE;
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::Action;
use crate::os;
use crate::policy::Request;
use crate::vault::{Resend, SendMessage, in_channel};

/// A refused event older than this is signed afresh. Buzz takes none older than 15 minutes.
const MAX_RESEND_AGE: Duration = Duration::from_secs(10 * 60);

/// Two calls ask for the same post exactly when these are equal.
#[derive(Debug, Hash)]
struct Post<'a> {
    content: &'a str,
    channel: ChannelId,
    reply_to: Option<EventId>,
    mentions: Vec<Mention<'a>>,
    broadcast: bool,
    idempotency_key: Option<&'a str>,
}

impl<'a> Post<'a> {
    fn parse(given: &Arguments<'a>) -> Result<Self, Refusal> {
        let parse_all = |entries: Vec<_>| entries.into_iter().map(Mention::parse).collect();
        Ok(Self {
            content: given.content()?,
            channel: given.channel()?,
            reply_to: given.optional_event("reply_to")?,
            mentions: given.list("mentions", MAX_MENTIONS).and_then(parse_all)?,
            broadcast: given.flag("broadcast")?,
            idempotency_key: given.optional("idempotency_key")?,
        })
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
        let result = self.send_once().await;
        if result.as_ref().err().is_none_or(|refusal| refusal.code == Code::OutcomeUnknown) {
            self.context.session().note_spoken();
        }
        result
    }

    async fn send_once(&self) -> Result<Value, Refusal> {
        let post = Post::parse(&self.given)?;
        let Some(key) = post.idempotency_key else {
            return self.answer(&self.post(&post).await?, &post);
        };
        let mut slot = self.custody.idempotency.claim(self.context.session(), key).await;
        let fingerprint = self.custody.idempotency.fingerprint(&post);
        let is_same = slot.as_ref().is_some_and(|sent| sent.fingerprint == fingerprint);
        slot.take_if(|sent| match &sent.state {
            Refused(event, _) => !is_same || event.age(os::now()) > MAX_RESEND_AGE,
            _ => false,
        });
        match &mut *slot {
            Some(sent) if is_same => self.repeat(&post, sent).await,
            Some(other) => Err(Refusal::invalid(format!(
                "This idempotency_key belongs to another message, event {}, so nothing was posted \
                now. Repeat that call unchanged, or use a new key.",
                other.id
            ))),
            unused => self.answer(unused.insert(self.post(&post).await?), &post),
        }
    }

    /// An error means that nothing was signed.
    async fn post(&self, post: &Post<'_>) -> Result<Sent, Refusal> {
        let Post { channel, content, broadcast, .. } = *post;
        let mentions = Mentions::find(&post.mentions, content)?;
        let reply = match post.reply_to {
            Some(parent) => Some(self.relay.message(parent, Some(channel)).await?),
            None => None,
        };
        let reply = reply.map(|parent| parent.place_reply(channel, broadcast)).transpose()?;
        let mentions = match mentions.needs_roster() {
            true => mentions.resolve(&Roster::fetch(self.relay, channel).await?)?,
            false => mentions.resolve(&Roster::default())?,
        };
        let sign = |distinct| {
            let (content, mentions) = (content.to_owned(), mentions.notified.clone());
            let message = SendMessage { channel, content, reply, mentions, distinct };
            self.custody.vault.sign_message(self.context.authorize(message)?)
        };
        let (id, state) = self.relay.publish(&sign).await?;
        let result = json!({
            "event_id": id,
            "channel": channel,
            "root": reply.map(|reply| reply.root),
            "accepted": true,
            "mentions": mentions,
        });
        let fingerprint = self.custody.idempotency.fingerprint(post);
        Ok(Sent { fingerprint, id, result: result.to_string().into(), state })
    }

    async fn repeat(&self, post: &Post<'_>, sent: &mut Sent) -> Result<Value, Refusal> {
        let (event, in_doubt) = match &sent.state {
            Stored | Collided => {
                self.context.authorize(Repeat(post.channel)).map(drop)?;
                return self.answer(sent, post);
            }
            Unknown(event) => (event.clone(), true),
            Refused(event, _) => (event.clone(), false),
        };
        let event = match self.context.authorize(Resend(event)) {
            // Refusing to ask again does not make the first copy less likely to be there.
            Err(Refusal { retry_after, .. }) if in_doubt => {
                return Err(Refusal { retry_after, ..self.outcome_unknown(sent, post) });
            }
            permit => self.custody.vault.renew(permit?)?,
        };
        sent.state = self.relay.resend(&event, in_doubt).await;
        self.answer(sent, post)
    }

    fn answer(&self, sent: &Sent, post: &Post<'_>) -> Result<Value, Refusal> {
        match &sent.state {
            Stored | Collided => Ok(serde_json::from_str(&sent.result).unwrap_or_default()),
            Unknown(_) => Err(self.outcome_unknown(sent, post)),
            Refused(_, refusal) => Err(refusal.clone()),
        }
    }

    fn outcome_unknown(&self, sent: &Sent, post: &Post<'_>) -> Refusal {
        // The cache dies with the process, so a retry after a drain would not be recognised.
        let can_settle = post.idempotency_key.is_some() && !self.custody.draining.is_cancelled();
        let advice = match can_settle {
            true => "Repeat the call now, with the same idempotency_key, to find out.",
            false => "Sending it again could post it twice.",
        };
        let message =
            format!("The relay did not confirm event {}; it may be posted. {advice}", sent.id);
        Refusal::new(Code::OutcomeUnknown, message).retryable(can_settle)
    }
}
