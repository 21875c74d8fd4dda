//! `send_message`.

use serde::Serialize;
use serde_json::{Value, json};

use super::Custody;
use super::arguments::Post;
use super::courier::{Courier, Delivery};
use super::idempotency::Sent;
use super::mentions::{Mentions, Report};
use super::roster::Roster;
use super::thread::place_reply;
use crate::domain::{ChannelId, Code, EventId, Refusal};
use crate::engine::{Action, Scope};
use crate::modules::Call;
use crate::os;
use crate::vault::{BUZZ, SEND_MESSAGE, SendMessage, Signed};

#[derive(Serialize)]
struct Posted<'a> {
    event_id: EventId,
    channel: ChannelId,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<EventId>,
    accepted: bool,
    mentions: &'a Report,
}

/// A call that repeats an `idempotency_key`. It is charged only if it has to send again.
struct Repeat {
    channel: ChannelId,
    resends: bool,
}

impl Action for Repeat {
    fn scope(&self) -> Scope<'_> {
        let Self { channel, resends } = *self;
        Scope {
            target: BUZZ,
            tool: SEND_MESSAGE,
            action: "repeat_message",
            channel,
            metered: resends,
        }
    }
}

impl Custody {
    pub(super) async fn send_message(&self, call: &Call) -> Result<Value, Refusal> {
        let courier = Courier::new(self, call);
        let post = Post::parse(call, &self.vault, self.relay.max_frame())?;
        let Some(key) = post.idempotency_key else {
            return answer(&self.post(&courier, &post).await?, &post);
        };
        match &mut *self.ledger.claim(call.caller.session(), key).await {
            Some(sent) => {
                self.repeat(&courier, &post, sent).await?;
                answer(sent, &post)
            }
            unused => answer(unused.insert(self.post(&courier, &post).await?), &post),
        }
    }

    /// An error means that nothing was posted.
    async fn post(&self, courier: &Courier<'_>, post: &Post<'_>) -> Result<Sent, Refusal> {
        let Post { channel, content, broadcast, .. } = *post;
        let mentions = Mentions::find(&post.mentions, content)?;
        let reply = match post.reply_to {
            Some(parent) => Some(place_reply(courier, channel, parent, broadcast).await?),
            None => None,
        };
        let mentions = match mentions.needs_roster() {
            true => mentions.resolve(&Roster::fetch(courier, channel).await?)?,
            false => mentions.resolve(&Roster::default())?,
        };
        let mut distinct = false;
        let (event, confirmed) = loop {
            let (content, mentions) = (content.to_owned(), mentions.notified.clone());
            let message = SendMessage { channel, content, reply, mentions, distinct };
            let event = self.vault.sign_message(courier.call.authorize(message)?)?;
            match courier.publish(&event, false).await {
                // Another process with this key posted the same text in the same second.
                Delivery::Collided if !distinct => distinct = true,
                delivery => break (event.clone(), conclude(courier.call, &event, delivery)?),
            }
        };
        let (id, root) = (event.id(), reply.map(|reply| reply.root));
        Ok(Sent {
            fingerprint: self.ledger.fingerprint(post),
            id,
            result: json!(Posted {
                event_id: id,
                channel,
                root,
                accepted: true,
                mentions: &mentions
            }),
            unconfirmed: (!confirmed).then_some(event),
        })
    }

    async fn repeat(
        &self,
        courier: &Courier<'_>,
        post: &Post<'_>,
        sent: &mut Sent,
    ) -> Result<(), Refusal> {
        if sent.fingerprint != self.ledger.fingerprint(post) {
            return Err(Refusal::invalid(format!(
                "This idempotency_key belongs to another message, event {}, so nothing was posted \
                now. Repeat that call unchanged, or use a new key.",
                sent.id
            )));
        }
        let repeat = Repeat { channel: post.channel, resends: sent.unconfirmed.is_some() };
        let _permit = courier.call.authorize(repeat)?;
        if let Some(event) = &sent.unconfirmed
            && conclude(courier.call, event, courier.publish(event, true).await)?
        {
            sent.unconfirmed = None;
        }
        Ok(())
    }
}

/// Puts the event's fate on record. True if the relay confirmed it.
fn conclude(call: &Call, event: &Signed, delivery: Delivery) -> Result<bool, Refusal> {
    let (failure, confirmed) = match delivery {
        Delivery::Accepted | Delivery::Collided => (None, Ok(true)),
        Delivery::Unknown => (Some(Code::OutcomeUnknown), Ok(false)),
        Delivery::Refused(refusal) => (Some(refusal.code), Err(refusal)),
    };
    call.engine().published(&call.caller, BUZZ, event.id(), failure, os::now());
    confirmed
}

fn answer(sent: &Sent, post: &Post<'_>) -> Result<Value, Refusal> {
    if sent.unconfirmed.is_none() {
        return Ok(sent.result.clone());
    }
    let advice = match post.idempotency_key {
        Some(_) => "Repeat the call with the same idempotency_key; that cannot post twice.",
        None => "Sending it again could post it twice. Next time give an idempotency_key.",
    };
    let message =
        format!("The relay did not confirm event {}; it may be posted. {advice}", sent.id);
    Err(Refusal::new(Code::OutcomeUnknown, message).retryable(post.idempotency_key.is_some()))
}
