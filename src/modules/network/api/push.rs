//! Reading a push up to its pack, and refusing it in git's own words.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::domain::Refusal;
use crate::engine::Authority;
use crate::modules::network::denial;
use crate::modules::network::git::commands::{Command, CommandList, MAX_LEN};
use crate::modules::network::git::report;
use crate::modules::network::rules::{DELETE, PUSH, REF};
use crate::os;
use crate::policy::Request;
use crate::protocol::budget::{Charged, Reservation, SMALL, Share};
use crate::server::RequestContext;

/// Only so many refs are told what they lack.
const MAX_EXPLAINED: usize = 20;

/// What has been read of a request's body. For any but a push, the list is empty.
pub struct Push {
    pub list: CommandList,
    /// It may go past the list.
    pub start: Vec<u8>,
    pub held: Reservation,
}

/// A push that is not sent. While this lives it counts as a call, and is charged.
pub struct Refused {
    pub push: Push,
    /// By ref.
    pub reasons: HashMap<String, String>,
    pub context: RequestContext,
}

pub fn operation(command: &Command) -> &'static str {
    if command.is_delete { DELETE } else { PUSH }
}

/// Returns why the rules refuse each ref that they do refuse.
pub fn reasons(authority: &Authority<'_>, request: &Request<'_>) -> HashMap<String, String> {
    let explain = |one: &Request<'_>| {
        Some((one.text(REF).filter(|it| !it.is_empty())?.into(), denial::why(authority, one)?))
    };
    [request].into_iter().chain(&request.also).filter_map(explain).take(MAX_EXPLAINED).collect()
}

impl Push {
    pub fn nothing(share: &Share) -> Self {
        Self { list: CommandList::default(), start: Vec::new(), held: share.reservation() }
    }

    pub async fn read_list(&mut self, body: &mut Body, within: Duration) -> Result<(), Refusal> {
        let read = async {
            while !self.list.read(&self.start).map_err(Refusal::invalid)? {
                if self.start.len() > SMALL {
                    self.held.admit(MAX_LEN).await;
                }
                let frame = body.frame().await.and_then(Result::ok);
                let frame =
                    frame.ok_or(Refusal::invalid("The push ends before its list of refs does."))?;
                self.start.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
            Ok(())
        };
        let late = |_| Refusal::invalid("A push's list of refs must arrive within `read_timeout`.");
        timeout(within, read).await.map_err(late)?
    }

    pub fn into_start(self) -> Bytes {
        Bytes::from_owner(Charged(self.start, self.held))
    }
}

impl Refused {
    /// Returns `None` if git has not asked for a report. The rest of the body may be silent for `patience`.
    pub async fn report(
        self,
        refusal: &Refusal,
        mut rest: Body,
        patience: Duration,
    ) -> Option<Response> {
        let Self { push: Push { list, held, .. }, reasons, context } = self;
        report::is_wanted(&list).then_some(())?;
        // git reads no answer until it has sent its whole pack.
        while timeout(patience, rest.frame()).await.ok()?.is_some_and(|it| it.is_ok()) {
            context.session().is_live(os::now()).then_some(())?;
        }
        let why = |command: &Command| match reasons.get(&command.name) {
            Some(why) => format!("keystile: {why}"),
            None if reasons.is_empty() => format!("keystile: {refusal}"),
            None => "keystile: another ref of this push is refused".into(),
        };
        let report = Bytes::from_owner(Charged(report::rejecting(&list, why), held));
        Some(([(CONTENT_TYPE, report::MEDIA_TYPE)], report).into_response())
    }
}
