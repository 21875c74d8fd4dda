//! What happens to each line between client and agent. What we do not change passes byte for byte.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Once;

use serde_json::Value;
use tracing::warn;

use super::client_access::{self, Blocked};
use super::handshake::Handshake;
use super::harness::{KeyLogWarning, Launch, Rewriter, Route};
use super::mcp_servers::{Bridges, IsSecret};
use super::turns::{ActiveTurns, CANCEL};
use super::{services::Services, sessions::AcpSessions};
use crate::domain::{Code, Refusal, Token, git::GIT};
use crate::engine::NewSession;
use crate::protocol::number::REFUSED;
use crate::protocol::{Json, JsonBuf, Members, error_response, rewrite_strings, salvage_id};
use crate::vault::BUZZ;

/// Each agent takes its system prompt in a place of its own.
const SYSTEM_PROMPTS: [&[&str]; 4] = [
    &["systemPrompt"],
    &["systemPrompt", "content", "text"],
    &["_meta", "systemPrompt"],
    &["_meta", "systemPrompt", "append"],
];
const NO_KEY: &str = "Keystile was started without the agent's key, so the agent could not \
    answer. Give the harness its key in BUZZ_PRIVATE_KEY, not with --private-key. If the app \
    keeps the key and brings its own tools, give `acp` a policy with no [identity] and no [buzz].";
const BLOCKED: &str = "The agent is confined, so its client may not read files or run commands \
    for it, and gets no message that could be read as asking to. Use the agent's own tools.";
const MAX_ID_BYTES: usize = 4_096;

pub struct Settings {
    pub session: NewSession,
    pub bridges: Bridges,
    pub is_secret: Box<IsSecret>,
    pub launch: Launch,
    /// Whether we were started with no key, as by a client that only lists the agent's models.
    pub lacks_key: bool,
    /// Whether the policy confines the agent, so that the client must not act for it.
    pub is_confined: bool,
    pub reports_activity: bool,
    pub reply_fallback: bool,
}

pub struct Wrapper {
    settings: Settings,
    services: Rc<Services>,
    rewriter: Rewriter,
    handshake: Handshake,
    sessions: RefCell<AcpSessions>,
    pub(super) turns: ActiveTurns,
    blocked_warning: Once,
    key_log_warning: KeyLogWarning,
}

pub enum Output {
    ToAgent(String),
    ToClient(String),
}

impl Wrapper {
    pub fn new(services: Services, settings: Settings) -> Self {
        let Settings { session, launch, reports_activity, reply_fallback, .. } = &settings;
        let offered = services.chat_tools().iter().map(|tool| tool.name);
        let tools = offered.chain([GIT]).filter(|tool| session.role.grants(BUZZ, tool)).collect();
        let services = Rc::new(services);
        Self {
            rewriter: Rewriter::new(tools, launch)
                .with_git_at(services.custody.as_ref().map(|it| it.git_url())),
            sessions: AcpSessions::new(services.clone(), session.clone()).into(),
            turns: ActiveTurns::new(services.clone(), *reports_activity, *reply_fallback),
            services,
            handshake: Handshake::default(),
            blocked_warning: Once::new(),
            key_log_warning: KeyLogWarning::new(launch),
            settings,
        }
    }

    pub(super) fn handle_client_line(&self, line: String) -> Output {
        // Without a vault we know the key only by the name of its variable.
        let names_key = || line.contains("\"BUZZ_PRIVATE_KEY\"");
        let holds_key = || self.services.secrets.key_appears_in(line.as_bytes());
        self.key_log_warning.log_if(|| names_key() || holds_key());
        let mut message = Members::parse(&line).unwrap_or_default();
        if let Err(refusal) = self.rewrite_request(&mut message) {
            warn!("{refusal}");
            if let Some(id) = request_id(&message) {
                return Output::ToClient(error_line(&id, &refusal));
            }
        }
        if let Some(id) = request_id(&message)
            .filter(|_| message.string("method").is_some_and(|it| it == "initialize"))
        {
            self.handshake.begin(id, &message);
        }
        let line = if message.is_changed() { message.to_json().to_string() } else { line };
        // Tokens stay, since this is how the agent gets its own.
        Output::ToAgent(self.without_keys(line))
    }

    fn rewrite_request(&self, message: &mut Members<'_>) -> Result<(), Refusal> {
        let params = message.get("params").and_then(Members::of);
        let Some(mut params) = params else { return Ok(()) };
        let method = message.string("method").unwrap_or_default();
        let mut sessions = self.sessions.borrow_mut();
        match (method.as_str(), request_id(message), params.string("sessionId")) {
            ("initialize", ..) if self.settings.is_confined => {
                client_access::remove_capabilities(&mut params);
            }
            ("session/new" | "session/fork", Some(id), _) => {
                self.set_up_session(&mut params, &sessions.reserve(id)?.token);
            }
            ("session/load" | "session/resume", _, Some(acp_id)) => {
                self.set_up_session(&mut params, &sessions.get_or_mint(&acp_id)?.0.token);
            }
            ("session/prompt", ..) if self.settings.lacks_key => {
                return Err(Refusal::new(Code::Unsupported, NO_KEY));
            }
            ("session/prompt", Some(id), Some(acp_id)) => {
                let route = self.rewrite_prompt(&mut params);
                self.turns.begin(id, sessions.get_or_mint(&acp_id)?, acp_id, route)?;
            }
            (CANCEL, _, Some(acp_id)) => self.turns.cancel(&acp_id),
            ("_session/steering", ..) => {
                self.rewrite_prompt(&mut params);
                // A turn that the agent began by itself would have no tools.
                let meta = params.get("_meta").and_then(Members::of).unwrap_or_default();
                let steering = meta.get("steering").and_then(Members::of).unwrap_or_default();
                let steering = steering.with("idleBehavior", "promptRequired").to_json();
                params.set("_meta", meta.with("steering", steering).to_json());
            }
            ("_goose/unstable/session/steer", ..) => drop(self.rewrite_prompt(&mut params)),
            ("_goose/unstable/session/system-prompt/set", ..) => {
                self.rewrite_system_prompt(&mut params, &["text"]);
            }
            _ => {}
        }
        if params.is_changed() {
            message.set("params", params.to_json());
        }
        Ok(())
    }

    fn set_up_session(&self, params: &mut Members<'_>, token: &Token) {
        let Settings { bridges, is_secret, is_confined, .. } = &self.settings;
        bridges.add_to(params, token, &**is_secret, *is_confined, self.handshake.is_version_2());
        SYSTEM_PROMPTS.iter().for_each(|path| self.rewrite_system_prompt(params, path));
    }

    fn rewrite_system_prompt(&self, object: &mut Members<'_>, path: &[&'static str]) {
        let Some((name, deeper)) = path.split_first() else { return };
        if let Some(rewritten) = object.get(name).and_then(|it| self.rewritten(it, deeper)) {
            object.set(name, rewritten);
        }
    }

    /// Returns `None` if nothing changes. The path leads on through each item of a list.
    fn rewritten(&self, written: Json<'_>, path: &[&'static str]) -> Option<JsonBuf> {
        if path.is_empty() {
            let given = written.as_str()?;
            let mut text = given.to_string();
            self.rewriter.system_prompt(&mut text);
            return (text != given).then(|| JsonBuf::from(&*text));
        }
        let open = |json| {
            let mut object = Members::of(json)?;
            self.rewrite_system_prompt(&mut object, path);
            Some(object)
        };
        let Some(items) = written.items() else {
            return open(written).filter(Members::is_changed).map(|it| it.to_json());
        };
        let items: Vec<_> = items.map(open).collect::<Option<_>>()?;
        items.iter().any(Members::is_changed).then(|| JsonBuf::from_iter(items))
    }

    fn rewrite_prompt(&self, params: &mut Members<'_>) -> Option<Route> {
        let blocks = params.get("prompt")?.items()?.map(Members::of);
        let mut blocks: Vec<Members<'_>> = blocks.collect::<Option<_>>()?;
        let text_of = |block: &Members<'_>| block.get("text")?.as_str_lossy().map(String::from);
        let mut texts: Vec<String> = blocks.iter().filter_map(text_of).collect();
        let route = self.rewriter.turn(&mut texts);
        for (block, text) in blocks.iter_mut().filter(|block| text_of(block).is_some()).zip(texts) {
            if text_of(block).as_ref() != Some(&text) {
                block.set("text", &*text);
            }
        }
        if blocks.iter().any(Members::is_changed) {
            params.set("prompt", JsonBuf::from_iter(blocks));
        }
        route
    }

    pub(super) async fn handle_agent_line(&self, line: String) -> Option<Output> {
        // Other secrets stay. One may be an ordinary word, and these lines carry paths and edits.
        let line = self.without_keys(line);
        let line = self.services.pipeline.without_tokens(&line).unwrap_or(line);
        // This comes after the other edits, so that what is checked is what is sent.
        let line = match self.settings.is_confined.then(|| client_access::screen(&line)) {
            Some(Err(Blocked)) => return self.refuse(&line).map(Output::ToAgent),
            Some(Ok(Some(replacement))) => replacement,
            Some(Ok(None)) | None => line,
        };
        let message = Members::parse(&line).unwrap_or_default();
        let ended = match (message.string("method"), request_id(&message)) {
            (Some(method), _) if method == "session/update" => self.turns.handle_update(&message),
            (None, Some(id)) => {
                if let Some(again) = self.handshake.handle_response(&id, &message) {
                    return Some(Output::ToAgent(self.without_keys(again)));
                }
                let result = message.get("result").and_then(Members::of).unwrap_or_default();
                self.sessions.borrow_mut().confirm(&id, result.string("sessionId"));
                self.turns.handle_response(&id, &result)
            }
            _ => None,
        };
        // Finish before the client learns that the turn has ended, since it may stop us then.
        if let Some((turn, outcome)) = ended {
            self.turns.finish(turn, outcome).await;
        }
        Some(Output::ToClient(line))
    }

    /// Returns the error for a blocked line, or `None` for a notification or a response.
    fn refuse(&self, line: &str) -> Option<String> {
        self.blocked_warning.call_once(|| warn!("refused a message from the agent. {BLOCKED}"));
        let id = match Members::parse(line) {
            Some(message) if message.get("result").is_some() => return None,
            Some(message) if message.get("id")?.text().len() <= MAX_ID_BYTES => {
                request_id(&message)?
            }
            _ => salvage_id(line.split_at(line.floor_char_boundary(MAX_ID_BYTES)).0.as_bytes()),
        };
        Some(error_line(&id, &Refusal::new(Code::Denied, BLOCKED)))
    }

    fn without_keys(&self, line: String) -> String {
        redact_line(line, |text| self.services.secrets.remove_keys(text))
    }
}

fn redact_line(line: String, redact: impl Fn(&str) -> Option<String>) -> String {
    let as_text = |line: String| redact(&line).unwrap_or(line);
    // Read as JSON, other text falls into pieces, and a key could lose only one of them.
    let line = if Json::parse(&line).is_some() { line } else { as_text(line) };
    as_text(rewrite_strings(&line, &redact).unwrap_or(line))
}

fn request_id(message: &Members<'_>) -> Option<Value> {
    serde_json::from_str(message.get("id")?.text()).ok()
}

fn error_line(id: &Value, refusal: &Refusal) -> String {
    error_response(id, REFUSED, &refusal.to_json()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_a_line_that_is_not_json_goes_whole_though_its_end_reads_as_a_number() {
        let redact = |text: &str| text.contains("456").then(|| "gone".to_owned());
        assert_eq!(redact_line("key 123f456".into(), redact), "gone");
    }
}
