//! `may_ask`: carrying what a server asks to the client whose call it is, and the answers back.

use futures_util::future::OptionFuture;
use serde_json::json;

use super::call::{Call, Retry, Wanted};
use super::flow::{CallResult, Flow};
use super::rounds::Step;
use crate::domain::{Code, Refusal};
use crate::modules::gateway::{
    Input, InputKind, InputKinds, Requester, Sent, ServerRequest, failed,
};
use crate::os;
use crate::protocol::budget::out_of_memory;
use crate::protocol::mcp::ProtocolVersion::{Handshake, Stateless};
use crate::protocol::mcp::meta;
use crate::protocol::number::MISSING_CAPABILITY;
use crate::protocol::{JsonBuf, Object, object};
use crate::server::mcp::{Failure, Outcome, OutcomeKind};

const MAX_QUESTIONS: usize = 64;

impl Flow {
    /// Goes on with a call whose server wants input. `may_be_answered` says that this request's own
    /// `inputResponses` are for what is wanted now.
    pub async fn converse(
        &self,
        (mut call, mut wanted): (Call, Wanted),
        requester: &Requester,
        mut may_be_answered: bool,
    ) -> CallResult {
        while call.questions < MAX_QUESTIONS {
            let given =
                std::mem::take(&mut may_be_answered).then(|| self.given_for(&wanted)).flatten();
            let lacking = wanted
                .inputs()
                .into_iter()
                .map(|(_, it)| it.kind)
                .find(|it| !self.offered.has(*it));
            let retry = match (wanted, lacking, given) {
                // Dropping it tells the server, which may do without.
                (Wanted::Request(_), Some(_), _) => Retry::default(),
                (Wanted::Round(..), Some(kind), _) => {
                    return self.lacks(kind);
                }
                (wanted, None, None) if self.protocol == Stateless => {
                    return self.pause(call, wanted);
                }
                (Wanted::Request(request), None, given) => {
                    self.answer(&mut call, request, given).await?;
                    Retry::default()
                }
                (Wanted::Round(inputs, state, _held), None, given) => {
                    let responses = match given {
                        Some(given) => self.client.authorize("input_response").map(|_| given)?,
                        None => self.ask_all(&call, &inputs).await?,
                    };
                    Retry { state, responses: Some(responses) }
                }
            };
            call.questions += 1;
            match self.step(&mut call, retry, requester).await? {
                Step::Done(outcome) => return Ok(outcome),
                Step::Wants(next) => wanted = *next,
            }
        }
        Err(failed(format!(
            "The server has asked for input {MAX_QUESTIONS} times, and was told to stop."
        ))
        .into())
    }

    /// Only what was asked for reaches the server.
    fn given_for(&self, wanted: &Wanted) -> Option<Object> {
        let given = &self.continuation.as_ref()?.responses;
        let asked = wanted
            .inputs()
            .into_iter()
            .filter_map(|(key, _)| Some((key.to_owned(), given.get(key)?.clone())));
        Some(Object::from_iter(asked)).filter(|all| !all.is_empty())
    }

    async fn answer(
        &self,
        call: &mut Call,
        request: ServerRequest,
        given: Option<Object>,
    ) -> Result<(), Refusal> {
        let outcome = match given.and_then(|mut all| all.pop()) {
            Some((_, result)) => self.client.authorize("input_response").map(|_| result),
            None => {
                self.announce(call, &request.input)?;
                // The server may stop waiting, and answer the call.
                let over = OptionFuture::from(
                    call.sent.as_mut().filter(|_| request.is_certain).map(Sent::settled),
                );
                tokio::select! {
                    outcome = self.ask(&request.input) => outcome,
                    Some(()) = over => return Ok(()),
                }
            }
        };
        call.authorized.permit.check_lease(os::now())?;
        request.answer(outcome, Some(&call.authorized.permit));
        Ok(())
    }

    async fn ask_all(&self, call: &Call, inputs: &[(String, Input)]) -> Result<Object, Refusal> {
        let mut responses = Object::new();
        let mut held = self.client.context.share().reservation();
        for (key, input) in inputs {
            self.announce(call, input)?;
            let response = self.ask(input).await?;
            held.try_hold(held.size() + response.size()).then_some(()).ok_or_else(out_of_memory)?;
            responses.insert(key.clone(), response);
        }
        Ok(responses)
    }

    /// Records that the client is asked, if the call is still allowed.
    fn announce(&self, call: &Call, input: &Input) -> Result<(), Refusal> {
        call.authorized.permit.check_lease(os::now())?;
        self.client.authorize(input.kind.method()).map(drop)
    }

    async fn ask(&self, input: &Input) -> Result<JsonBuf, Refusal> {
        self.client.server.client_requests.ask(&self.client.key, &self.notifications, input).await
    }

    /// Returns what asks a stateless client to send its request again, with the input.
    fn pause(&self, call: Call, wanted: Wanted) -> CallResult {
        let mut requests = Object::new();
        for (key, input) in wanted.inputs() {
            self.announce(&call, input)?;
            requests.insert(key.to_owned(), input.to_members().into());
        }
        let mut result =
            object([("resultType", "input_required")]).with("inputRequests", &requests);
        if let Some(identity) = &call.authorized.live.description.identity {
            result.set("_meta", object([(meta::SERVER_INFO, identity.json())]));
        }
        let mut held = self.client.context.share().reservation();
        held.try_hold(self.size).then_some(()).ok_or_else(out_of_memory)?;
        let name = self.client.paused.add(self.client.session(), (call, wanted), held)?;
        Ok(Outcome::result(result.with("requestState", &*name)))
    }

    fn lacks(&self, kind: InputKind) -> CallResult {
        let (needed, name) = (InputKinds::from_iter([kind]), kind.name());
        let message = format!(
            "The server needs {name} for this, which this client does not offer. Do it another way."
        );
        if self.protocol == Handshake {
            return Err(Failure::from(Refusal::new(Code::Unsupported, message)));
        }
        let error = object([("code", json!(MISSING_CAPABILITY)), ("message", json!(message))]);
        let error =
            error.with("data", object([("requiredCapabilities", needed.to_capabilities())]));
        Ok(Outcome::new(OutcomeKind::Error(MISSING_CAPABILITY), error))
    }
}
