//! The steps that every request takes: authenticate, parse, screen, authorise, run, redact, record.
//!
//! Types hold a route to them. Only authentication gives a `Caller`. Only [`Pipeline::run_as`] turns
//! one into a [`RequestContext`], once it has screened the input. Only a context gives a `Permit`.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio_util::task::TaskTracker;

use super::{learner::Learner, secrets::Secrets, stream_mask::StreamMask};
use crate::domain::{
    ApprovalId, Code, EventId, Moment, PublicKey, Refusal, Token, text::escape_unseen,
};
use crate::engine::{Action, Authority, Authorizer, Call, Caller, Permit, Question, Session};
use crate::os;
use crate::policy::Request;
use crate::protocol::budget::{Budget, Share, SharedReservation};
use crate::protocol::{Json, JsonBuf, object};

const MAX_AUDITED_VALUE: usize = 1_024;

pub struct Pipeline {
    authorizer: Authorizer,
    secrets: Arc<Secrets>,
    pub budget: Arc<Budget>,
    /// Requests that go on when their client hangs up. The drain waits for them.
    pub calls: TaskTracker,
    pub(super) options: PipelineOptions,
}

pub struct PipelineOptions {
    /// How long a call waits for a person's answer, and how long the question stands.
    pub hold: Duration,
    pub expires: Duration,
    /// The most bytes that a person can be shown.
    pub max_shown: usize,
    /// The arguments whose values audit lines show.
    pub audit_args: Vec<String>,
    pub learner: Option<Learner>,
}

/// A request that has been authenticated and screened.
#[derive(Clone)]
pub struct RequestContext {
    pipeline: Arc<Pipeline>,
    caller: Arc<Caller>,
    share: Share,
    held: SharedReservation,
}

/// What a handler gives back, whether it succeeds or fails.
pub trait Redact: Send + 'static {
    /// Returns about how many bytes it has.
    fn size(&self) -> usize;

    fn redact(&mut self, pipeline: &Pipeline);
}

impl Pipeline {
    pub fn new(
        authorizer: Authorizer,
        secrets: Arc<Secrets>,
        budget: Arc<Budget>,
        options: PipelineOptions,
    ) -> Self {
        Self { authorizer, secrets, budget, calls: TaskTracker::new(), options }
    }

    pub fn share(&self, session: &Session) -> Share {
        self.budget.share(&session.id)
    }

    pub fn authenticate(&self, token: &Token) -> Result<Caller, Refusal> {
        self.authenticate_with_spare(token, 0)
    }

    /// Admits so many calls more than `max_calls`. Another limit must bound them.
    pub fn authenticate_with_spare(&self, token: &Token, spare: usize) -> Result<Caller, Refusal> {
        self.authorizer.authenticate(token, spare, os::now())
    }

    pub(super) fn check_room(&self, caller: &Caller) -> Result<(), Refusal> {
        self.authorizer.check_room(caller, 0, os::now())
    }

    /// The route must have seen a fresh signature by this key.
    pub fn authenticate_stand_in(&self, key: &PublicKey) -> Result<Caller, Refusal> {
        self.authorizer.authenticate_stand_in(key, os::now())
    }

    pub fn has_stand_ins(&self) -> bool {
        self.authorizer.has_stand_ins()
    }

    /// Records the refusal of a request that never got to run, such as one that cannot be parsed.
    pub fn reject(&self, caller: &Caller, target: &str, refusal: Refusal) -> Refusal {
        self.authorizer.refuse(caller, target, "request", refusal, os::now())
    }

    /// Screens the input, runs the handler, redacts what it gives back, and records a failure.
    pub async fn run<F: Future<Output = Result<Value, Refusal>>>(
        self: &Arc<Self>,
        caller: impl Into<Arc<Caller>>,
        target: &str,
        input: JsonBuf,
        handle: impl FnOnce(RequestContext, JsonBuf) -> F,
    ) -> Result<Value, Refusal> {
        self.run_as(caller.into(), (target, "request"), input, handle).await
    }

    /// The same for any kind of reply. `action` names the request if the screen refuses it.
    pub async fn run_as<T: Redact, E, F: Future<Output = Result<T, E>>>(
        self: &Arc<Self>,
        caller: Arc<Caller>,
        (target, action): (&str, &str),
        input: JsonBuf,
        handle: impl FnOnce(RequestContext, JsonBuf) -> F,
    ) -> Result<T, E>
    where
        E: From<Refusal> + AsMut<Refusal>,
    {
        let (share, own) = (self.share(caller.session()), Arc::clone(self));
        let screened =
            share.scan(input.size(), move || (own.holds_credential(input.json()), input));
        let (holds_credential, input) = screened.await;
        if holds_credential {
            let refusal = Refusal::secret_in_content();
            return Err(self.authorizer.refuse(&caller, target, action, refusal, os::now()).into());
        }
        let (pipeline, held) = (Arc::clone(self), SharedReservation::new(&share));
        let context =
            RequestContext { pipeline, caller: Arc::clone(&caller), share: share.clone(), held };
        let reply = handle(context, input).await.map_err(|mut failure| {
            let refusal = failure.as_mut();
            refusal.message =
                self.redact(&refusal.message).map_or(refusal.message.clone(), Into::into);
            self.authorizer.conclude(&caller, target, refusal.clone(), os::now());
            failure
        })?;
        Ok(self.redacted(reply, &share).await)
    }

    pub(super) async fn redacted<T: Redact>(self: &Arc<Self>, mut reply: T, share: &Share) -> T {
        let (size, own) = (reply.size(), Arc::clone(self));
        let redact = move || {
            reply.redact(&own);
            reply
        };
        share.scan(size, redact).await
    }

    /// Screens a request's head, and has it decided. What comes back then streams, so whoever
    /// passes that on must redact it, with [`Self::mask`].
    pub async fn admit<T: Send + 'static, F: Future<Output = Result<T, Refusal>>>(
        self: &Arc<Self>,
        caller: Arc<Caller>,
        names: (&str, &str),
        head: &str,
        handle: impl FnOnce(RequestContext) -> F,
    ) -> Result<T, Refusal> {
        let handle = async |context, _| handle(context).await.map(Streaming);
        self.run_as(caller, names, head.into(), handle).await.map(|Streaming(reply)| reply)
    }

    /// Whether part of a file holds a key or a live token.
    pub fn holds_credential_in(&self, bytes: &[u8]) -> bool {
        self.secrets.key_appears_in(bytes)
            || self.without_tokens(&String::from_utf8_lossy(bytes)).is_some()
    }

    pub fn mask(&self) -> StreamMask {
        self.secrets.mask()
    }

    /// Other secrets are not looked for, since a refusal would confirm a guess at a password.
    fn holds_credential(&self, input: Json<'_>) -> bool {
        // The parts are joined, so that a key is also found as a list of bytes.
        let decoded = memchr::memchr(b'\\', input.text().as_bytes()).map(|_| {
            let parts = input.leaves().map(|it| it.as_str_lossy().unwrap_or(it.text().into()));
            parts.flat_map(|part| [part, " ".into()]).collect::<String>()
        });
        let text = decoded.as_deref().unwrap_or(input.text());
        self.secrets.key_appears_in(text.as_bytes()) || self.without_tokens(text).is_some()
    }

    /// Returns the text without any secret or live token, or `None` if it holds none.
    pub fn redact(&self, text: &str) -> Option<String> {
        let clean = self.secrets.redact(text);
        self.without_tokens(clean.as_deref().unwrap_or(text)).or(clean)
    }

    /// Redacts each string of a JSON text, however it is escaped. All else stays byte for byte.
    pub fn redact_json(&self, json: JsonBuf) -> JsonBuf {
        // No stock encoder escapes any part of a token, so most replies need not be decoded.
        let text = json.json().text();
        let is_clean = !self.secrets.may_be_in(text) && !Token::appears_in(text);
        if is_clean { json } else { json.rewrite_strings(|text| self.redact(text)) }
    }

    /// Returns the text with each live token starred out, or `None` if it holds none.
    pub fn without_tokens(&self, text: &str) -> Option<String> {
        let mut clean: Option<String> = None;
        for (digits, token) in Token::find_in(text) {
            if self.authorizer.is_live_token(&token, os::now()) {
                let stars = "*".repeat(digits.len());
                clean.get_or_insert_with(|| text.to_owned()).replace_range(digits, &stars);
            }
        }
        clean
    }
}

struct Streaming<T>(T);

impl<T: Send + 'static> Redact for Streaming<T> {
    fn size(&self) -> usize {
        0
    }

    fn redact(&mut self, _: &Pipeline) {}
}

impl Redact for Value {
    fn size(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Array(items) => items.iter().map(Self::size).sum(),
            Self::Object(members) => members.iter().map(|(name, it)| name.len() + it.size()).sum(),
            Self::Null | Self::Bool(_) | Self::Number(_) => 8,
        }
    }

    fn redact(&mut self, pipeline: &Pipeline) {
        match self {
            Self::String(text) => pipeline.redact(text).into_iter().for_each(|clean| *text = clean),
            Self::Array(items) if items.iter().all(Self::is_number) => {
                let clean = pipeline.redact(&self.to_string());
                clean.into_iter().for_each(|clean| *self = clean.into());
            }
            Self::Array(items) => items.iter_mut().for_each(|item| item.redact(pipeline)),
            Self::Object(members) => {
                members.values_mut().for_each(|value| value.redact(pipeline));
                if members.keys().any(|name| pipeline.redact(name).is_some()) {
                    let rename = |(name, value): (String, _)| {
                        (pipeline.redact(&name).unwrap_or(name), value)
                    };
                    *members = std::mem::take(members).into_iter().map(rename).collect();
                }
            }
            Self::Null | Self::Bool(_) | Self::Number(_) => {}
        }
    }
}

impl RequestContext {
    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    pub fn share(&self) -> &Share {
        &self.share
    }

    /// Returns the reservation for what the request fetches. It lasts until its answer is sent.
    pub fn held(&self) -> &SharedReservation {
        &self.held
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn session(&self) -> &Arc<Session> {
        self.caller.session()
    }

    pub fn authority(&self) -> Authority<'_> {
        self.session().authority()
    }

    /// If an `ask` matches, this refuses, unless the request has been approved.
    pub fn authorize<A: Action>(&self, action: A) -> Result<Permit<A>, Refusal> {
        let permit = self.pipeline.authorizer.authorize(&self.caller, action, os::now())?;
        if self.pipeline.options.learner.is_some() && permit.action().is_learned_at_once() {
            self.learn(&permit.action().request())?;
        }
        Ok(permit)
    }

    /// Under `--learn`, records a request that has been allowed. What cannot be recorded must not be done.
    pub fn learn(&self, request: &Request<'_>) -> Result<(), Refusal> {
        let Some(learner) = &self.pipeline.options.learner else { return Ok(()) };
        learner.record(&self.authority(), request, |text| self.pipeline.redact(text))
    }

    /// Whether the action lacks only a person's approval.
    pub fn must_ask(&self, action: &impl Action) -> bool {
        self.pipeline.authorizer.must_ask(&self.caller, action, os::now())
    }

    pub(super) fn ask(
        &self,
        call: Call,
        expires: Moment,
    ) -> Result<(ApprovalId, Option<Arc<Question>>), Refusal> {
        self.pipeline.authorizer.ask(&self.caller, call, expires, os::now())
    }

    pub(super) fn claim(&self, id: ApprovalId) -> Result<bool, Refusal> {
        self.pipeline.authorizer.claim(&self.caller, id, os::now())
    }

    pub(super) fn refuse_unapproved(&self, refusal: Refusal) -> Refusal {
        self.pipeline.authorizer.refuse_unapproved(&self.caller, refusal, os::now())
    }

    /// Has this request's audit lines show those of its arguments that the policy lists.
    pub fn note_arguments(&self, argument: impl Fn(&str) -> Option<JsonBuf>) {
        let shown = |value: JsonBuf| match value.size() {
            ..=MAX_AUDITED_VALUE => self.pipeline.redact_json(value),
            size => format!("[{size} bytes]").as_str().into(),
        };
        let listed = self.pipeline.options.audit_args.iter();
        let all =
            Vec::from_iter(listed.filter_map(|name| Some((name.as_str(), shown(argument(name)?)))));
        if !all.is_empty() {
            let text = escape_unseen(object(all).to_json().json().text());
            JsonBuf::parse(text).into_iter().for_each(|it| self.caller.note_arguments(it));
        }
    }

    /// Records that an allowed request has failed, though its caller gets an answer.
    pub fn note_failure(&self, target: &str, code: Code) {
        self.pipeline.authorizer.conclude(&self.caller, target, Refusal::new(code, ""), os::now());
    }

    /// Like [`Self::refuse`], for a request that the rules deny. The record says why.
    pub fn refuse_denied(&self, request: &Request<'_>, action: &str, refusal: Refusal) -> Refusal {
        let names = (&*request.target, action);
        self.pipeline.authorizer.refuse_for(&self.caller, names, Some(request), refusal, os::now())
    }

    /// Records an error as the denial of this action, unless the request's end is on record already.
    pub fn refuse(&self, target: &str, action: &str, refusal: Refusal) -> Refusal {
        self.pipeline.authorizer.refuse(&self.caller, target, action, refusal, os::now())
    }

    /// Records what came of an allowed event.
    pub fn published(&self, target: &str, id: EventId, failure: Option<Code>) {
        self.pipeline.authorizer.published(&self.caller, target, id, failure, os::now());
    }
}
