//! Asking the owner about calls in the direct conversation, and reading the owner's reactions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use nostr::event::Event;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::posting::MAX_RESEND_AGE_SECONDS;
use super::state::Custody;
use super::tags::tags;
use super::tools::GET_REACTIONS;
use crate::domain::{
    ApprovalId, ChannelId, Code, EventId, PublicKey, Refusal, Token, kind, parse_event_id,
};
use crate::engine::{Answer, Approvals, Question, SystemPermits};
use crate::os;
use crate::relay::{Lookup, Rejection, Stored, Wanted};
use crate::server::Finding;
use crate::vault::{AskOwner, BUZZ, Signed};

/// A person cannot check more than this on a phone.
pub const MAX_SHOWN_IN_CHAT: usize = 4_000;
/// Further questions wait for their turn.
const MAX_POSTED: usize = 50;
const TICK: Duration = Duration::from_millis(200);
/// Each look at the reactions counts toward the relay's quota, so they are rarer once no question is new.
const QUICK_LOOKS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const SLOW_LOOKS: Duration = Duration::from_secs(5);

/// `app` gives it to the module if the policy says to ask in Buzz.
#[derive(Clone)]
pub struct AskInChat(pub Approvals, pub SystemPermits<AskOwner>);

pub struct Asker {
    pub custody: Arc<Custody>,
    pub handles: AskInChat,
    pub lookups: SystemPermits<Lookup>,
    pub owner: PublicKey,
}

struct Posted {
    question: Arc<Question>,
    /// It is sent again until the relay has it.
    event: Signed,
    is_stored: bool,
}

impl Asker {
    pub async fn run(&self) {
        let (mut posted, mut channel) = (HashMap::<ApprovalId, Posted>::new(), None);
        let (mut last_new, mut next_look, mut is_failing) = (Instant::now(), Instant::now(), false);
        loop {
            sleep(if is_failing { SLOW_LOOKS } else { TICK }).await;
            let waiting = self.handles.0.waiting(os::now());
            for (id, gone) in posted.extract_if(|id, _| waiting.iter().all(|it| it.id != *id)) {
                if os::now().has_reached(gone.question.expires) {
                    warn!(%id, "a question expired unanswered; a conversation that the owner has hidden in Buzz stays hidden");
                }
            }
            let step = async {
                // A question that the relay refuses must not hold up the others, or their answers.
                let mut all_posted = Ok(());
                for question in waiting.iter().take(MAX_POSTED) {
                    // After one failure nothing is sent again, which spares the relay's quota.
                    if posted.get(&question.id).is_none_or(|it| !it.is_stored && all_posted.is_ok())
                    {
                        match self.post(question, &mut channel, &mut posted).await {
                            Ok(()) => last_new = Instant::now(),
                            Err(why) if why.retryable || channel.is_none() => {
                                all_posted = Err(why);
                                break;
                            }
                            Err(why) => all_posted = Err(why),
                        }
                    }
                }
                if !posted.is_empty() && Instant::now() >= next_look {
                    let (quick, while_new) = QUICK_LOOKS;
                    next_look = Instant::now()
                        + if last_new.elapsed() < while_new { quick } else { SLOW_LOOKS };
                    self.read_answers(&posted).await?;
                }
                all_posted
            };
            let outcome = step.await;
            if let Some(why) = outcome.as_ref().err().filter(|_| !is_failing) {
                warn!(%why, "cannot ask the owner in Buzz; trying again");
            }
            is_failing = outcome.is_err();
        }
    }

    async fn conversation(&self) -> Result<ChannelId, Refusal> {
        let event =
            self.custody.vault.sign_question(self.handles.1.grant(AskOwner::OpenConversation))?;
        match self.custody.relay.try_once(|connection| connection.publish(&event)).await? {
            Stored::Opened(channel) => Ok(channel),
            _ => Err(Refusal::new(Code::RelayRejected, "This relay opens no direct conversation.")),
        }
    }

    async fn post(
        &self,
        question: &Arc<Question>,
        channel: &mut Option<ChannelId>,
        posted: &mut HashMap<ApprovalId, Posted>,
    ) -> Result<(), Refusal> {
        let channel = match channel {
            Some(known) => *known,
            unknown => *unknown.insert(self.conversation().await?),
        };
        let sign = || {
            self.custody.vault.sign_question(
                self.handles.1.grant(AskOwner::Post { channel, text: text_of(question) }),
            )
        };
        let is_fresh =
            |it: &Posted| os::now().unix_seconds() < it.event.created_at() + MAX_RESEND_AGE_SECONDS;
        let event =
            posted.remove(&question.id).filter(is_fresh).map_or_else(sign, |it| Ok(it.event))?;
        let sent = self.custody.relay.try_once(|connection| connection.publish(&event)).await;
        let sent = sent
            .map(drop)
            .or_else(|why| if why == Rejection::Duplicate { Ok(()) } else { Err(why) });
        posted.insert(
            question.id,
            Posted { question: Arc::clone(question), event, is_stored: sent.is_ok() },
        );
        Ok(sent?)
    }

    /// The connection has verified each event, and that it matches what was asked for.
    async fn read_answers(&self, posted: &HashMap<ApprovalId, Posted>) -> Result<(), Refusal> {
        let ids = Vec::from_iter(posted.values().map(|it| it.event.id()));
        let wanted = [Wanted::ReactionsBy(self.owner, ids.clone()), Wanted::AnyChanges(ids)];
        let permits = wanted.map(|wanted| {
            self.lookups.grant(Lookup { tool: GET_REACTIONS, channel: None, wanted })
        });
        let events = self.custody.relay.try_once(|connection| connection.inspect(&permits)).await?;
        for (id, Posted { question, event, .. }) in posted {
            let is_changed = events.iter().any(|it| {
                it.kind.as_u16() != kind::REACTION && targets(it).any(|to| to == Some(event.id()))
            });
            if is_changed {
                self.handles.0.void("edit", os::now(), |it| it.id == *id);
            } else if let Some(answer) =
                self.answer_in(&events, event.id()).filter(|_| is_shown(question))
            {
                // It may have been answered in the terminal meanwhile.
                let _ = self.handles.0.answer(*id, answer, BUZZ, os::now());
            }
        }
        Ok(())
    }

    /// Readers differ on what a reaction with two targets is about, so that is no answer.
    fn answer_in(&self, events: &[Event], question: EventId) -> Option<Answer> {
        let has = |emoji: &str| {
            events.iter().any(|it| {
                (it.kind.as_u16(), it.pubkey) == (kind::REACTION, self.owner)
                    && it.content.trim_end_matches('\u{fe0f}') == emoji
                    && targets(it).eq([Some(question)])
            })
        };
        [("❌", Answer::Reject), ("✅", Answer::Approve)]
            .into_iter()
            .find(|it| has(it.0))
            .map(|it| it.1)
    }

    pub async fn diagnose(&self) -> Finding {
        match self.conversation().await {
            Ok(channel) => Finding::ok(
                "approvals",
                format!("questions can go to the owner's direct conversation, {channel}"),
            ),
            Err(why) => Finding::fail(
                "approvals",
                format!("cannot ask in Buzz: {why}"),
                "check the relay, or take \"buzz\" out of `approvals.via`",
            ),
        }
    }
}

fn targets(event: &Event) -> impl Iterator<Item = Option<EventId>> {
    tags(event, "e").map(|tag| parse_event_id(tag.first()?))
}

/// The vault signs nothing that is shaped like a token.
fn is_shown(question: &Question) -> bool {
    question.arguments.size() <= MAX_SHOWN_IN_CHAT
        && !Token::appears_in(question.arguments.json().text())
}

/// With its backticks escaped, a call cannot close the fence.
fn text_of(question: &Question) -> String {
    let Question { id, session, asked, arguments, expires, .. } = question;
    let start = format!(
        "Keystile asks: may `{}` do `{}` at `{}`?",
        session.role().name,
        asked.action,
        asked.target
    );
    if !is_shown(question) {
        return format!(
            "{start}\n\nThe call cannot be shown whole here, so no reaction answers it. On the agent's machine, read it \
            with `keystile approvals`, and run `keystile approve {id}` or `keystile reject {id}`."
        );
    }
    let members = arguments.json().shown_members().map(|line| line + "\n");
    let members = String::from_iter(members).replace('`', "\\u0060");
    format!(
        "{start}\n\n```\n{members}```\n\nReact with ✅ to approve this one call, or ❌ to reject it. This is {id}, and it expires at {}.",
        expires.rfc3339()
    )
}
