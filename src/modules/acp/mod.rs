//! The ACP door: it stands between a client, such as Buzz's harness, and an agent.
//!
//! It changes how sessions are set up and what prompts say. All else passes byte for byte.

pub mod harness;
mod pump;
mod sessions;
mod setup;
mod turn;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::sync::Arc;

use serde_json::Value;
use tracing::warn;

use crate::domain::{Code, Refusal, Token};
use crate::engine::NewSession;
use crate::modules::acp::harness::{Launch, Rewriter, Route};
use crate::os;
use crate::policy::Effect;
use crate::protocol::error_response;
use crate::protocol::number::REFUSED;
use crate::protocol::raw::{self, Members};
use crate::server::AppState;
use crate::vault::BUZZ;
use sessions::AcpSessions;
pub use setup::Bridges;
use turn::Turn;

/// What the agent must not be given.
pub trait Secrets {
    fn is_secret(&self, name: &OsStr, value: &OsStr) -> bool;
    /// Nothing if the text does not hold the key.
    fn without_key(&self, text: &str) -> Option<String>;
}

pub struct Settings {
    pub session: NewSession,
    pub bridges: Bridges,
    pub secrets: Box<dyn Secrets>,
    pub launch: Launch,
    /// The client only wants to know the agent's models.
    pub lacks_key: bool,
    pub reports_activity: bool,
    pub reply_fallback: bool,
}

pub struct Wrapper {
    inside: Arc<AppState>,
    settings: Settings,
    rewriter: Rewriter,
    seats: RefCell<AcpSessions>,
    turns: RefCell<Vec<Turn>>,
}

/// What comes of a line from the client.
enum Passage {
    ToAgent(String),
    Back(String),
}

impl Wrapper {
    pub fn new(inside: Arc<AppState>, settings: Settings) -> Self {
        let rules = settings.session.role.rules.iter().filter(|rule| rule.effect == Effect::Allow);
        let granted: Vec<&str> = rules
            .filter(|rule| rule.target == BUZZ)
            .flat_map(|rule| rule.builtin_tools())
            .collect();
        let offered = inside.dispatcher.all_tools(BUZZ).iter().map(|tool| tool.name);
        let rewriter = Rewriter::new(
            offered.filter(|tool| granted.contains(tool)).collect(),
            &settings.launch,
        );
        let seats = RefCell::new(AcpSessions::new(Arc::clone(&inside), settings.session.clone()));
        Self { inside, settings, rewriter, seats, turns: RefCell::default() }
    }

    fn without_key(&self, line: String) -> String {
        let remove = |text: &str| self.settings.secrets.without_key(text);
        let line = raw::rewrite_strings(line, remove);
        // For a line that is not JSON.
        remove(&line).unwrap_or(line)
    }

    fn pass_from_client(&self, line: String) -> Passage {
        let changed = Members::parse(&line).and_then(|mut message| {
            let (method, id) = (message.string("method")?, request_id(&message));
            let params = self.handle_request(&method, id.as_ref(), message.get("params")?);
            Some(match params.transpose()? {
                Ok(params) => {
                    message.set("params", params);
                    Passage::ToAgent(message.to_json())
                }
                Err(refusal) => {
                    warn!("{refusal}");
                    Passage::Back(error_response(&id?, REFUSED, &refusal.to_json()).to_string())
                }
            })
        });
        match changed.unwrap_or(Passage::ToAgent(line)) {
            Passage::ToAgent(line) => Passage::ToAgent(self.without_key(line)),
            back => back,
        }
    }

    /// Gives the new `params`, if they change.
    fn handle_request(
        &self,
        method: &str,
        id: Option<&Value>,
        params: &str,
    ) -> Result<Option<String>, Refusal> {
        let Some(mut params) = Members::parse(params) else { return Ok(None) };
        let conversation = params.string("sessionId");
        match (method, id, conversation) {
            ("session/new" | "session/fork", Some(id), _) => {
                let seat = self.seats.borrow_mut().reserve(id)?;
                self.set_up(&mut params, &seat.token);
            }
            ("session/load" | "session/resume", _, Some(conversation)) => {
                let (seat, _) = self.seats.borrow_mut().take(&conversation)?;
                self.set_up(&mut params, &seat.token);
            }
            ("session/prompt", _, _) if self.settings.lacks_key => return Err(no_key()),
            ("session/prompt", Some(id), Some(conversation)) => {
                let route = self.rewrite_prompt(&mut params);
                self.begin_turn(id, conversation, route)?;
            }
            ("session/cancel", _, Some(conversation)) => {
                let turns = self.turns.borrow();
                let cancelled = turns.iter().filter(|turn| turn.conversation == conversation);
                cancelled.for_each(|turn| self.inside.engine.end_turn(&turn.seat.session));
            }
            ("_session/steering" | "_goose/unstable/session/steer", ..) => {
                self.rewrite_prompt(&mut params);
            }
            ("_goose/unstable/session/system-prompt/set", ..) => {
                self.rewrite_system_prompt(&mut params, &["text"]);
            }
            _ => {}
        }
        Ok(params.is_changed().then(|| params.to_json()))
    }

    fn rewrite_prompt(&self, params: &mut Members<'_>) -> Option<Route> {
        let mut blocks: Vec<Members<'_>> = raw::items(params.get("prompt")?)?
            .into_iter()
            .map(Members::parse)
            .collect::<Option<_>>()?;
        let text_of = |block: &Members<'_>| raw::lossy_string(block.get("text")?);
        let mut texts: Vec<String> = blocks.iter().filter_map(text_of).collect();
        let route = self.rewriter.turn(&mut texts);
        for (block, text) in blocks.iter_mut().filter(|block| text_of(block).is_some()).zip(texts) {
            if text_of(block).as_ref() != Some(&text) {
                block.set("text", raw::quote(&text));
            }
        }
        if blocks.iter().any(Members::is_changed) {
            let prompt = raw::array(&blocks.iter().map(Members::to_json).collect::<Vec<_>>());
            params.set("prompt", prompt);
        }
        route
    }

    async fn pass_from_agent(&self, line: String) -> String {
        let line = Token::remove_from(self.without_key(line));
        let Some(message) = Members::parse(&line) else { return line };
        let ended = match (message.string("method"), request_id(&message)) {
            (Some(method), _) if method == "session/update" => self.handle_update(&message),
            (None, Some(id)) => {
                let result = message.get("result").and_then(Members::parse).unwrap_or_default();
                self.seats.borrow_mut().confirm(&id, result.string("sessionId"));
                self.handle_answer(&id, &result)
            }
            _ => None,
        };
        // Before the client hears of the end, since it may stop us then.
        if let Some((turn, outcome)) = ended {
            self.finish_turn(turn, outcome).await;
        }
        line
    }

    /// Every token dies. A turn that is still open has failed if the agent died.
    fn close(&self, agent_died: bool) {
        for turn in self.turns.take().iter().filter(|_| agent_died) {
            turn.seat.session.note_agent_died();
        }
        for session in self.inside.engine.live_sessions(os::now()) {
            self.inside.engine.revoke(&session.id, os::now());
        }
    }
}

fn request_id(message: &Members<'_>) -> Option<Value> {
    serde_json::from_str(message.get("id")?).ok()
}

fn no_key() -> Refusal {
    let message = "Keystile was started without the agent's key, so the agent could not answer. \
        Give the harness its key in BUZZ_PRIVATE_KEY, not with --private-key.";
    Refusal::new(Code::Unsupported, message)
}
