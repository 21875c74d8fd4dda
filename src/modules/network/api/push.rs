//! Reading a push up to its pack, and refusing it in git's own words.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::domain::Refusal;
use crate::modules::network::git::commands::{Command, CommandList, MAX_LEN};
use crate::modules::network::git::report;
use crate::modules::network::rules::{DELETE, PUSH};
use crate::protocol::budget::{Reservation, SMALL};

/// Only so many refs are told what they lack.
pub const MAX_EXPLAINED: usize = 20;

pub struct Push {
    pub list: CommandList,
    /// All that has been read of the body, which may go past the list.
    pub start: Vec<u8>,
}

pub fn operation(command: &Command) -> &'static str {
    if command.is_delete { DELETE } else { PUSH }
}

impl Push {
    pub async fn read(body: &mut Body, held: &mut Reservation) -> Result<Self, Refusal> {
        let (mut list, mut start, mut is_admitted) = (CommandList::default(), Vec::new(), false);
        while !list.read(&start).map_err(Refusal::invalid)? {
            if start.len() > SMALL && !std::mem::replace(&mut is_admitted, true) {
                held.admit(MAX_LEN).await;
            }
            let frame = body.frame().await.and_then(Result::ok);
            let frame = frame
                .ok_or_else(|| Refusal::invalid("The push ends before its list of refs does."))?;
            start.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        Ok(Self { list, start })
    }
}

/// `reasons` is by ref. Returns `None` if git has not asked for a report.
pub async fn reject(
    list: &CommandList,
    (reasons, refusal): (&HashMap<String, String>, &Refusal),
    mut rest: Body,
    within: Duration,
) -> Option<Response> {
    let why = |command: &Command| match reasons.get(&command.name) {
        Some(why) => format!("keystile: {why}"),
        None if reasons.is_empty() => format!("keystile: {refusal}"),
        None => "keystile: another ref of this push is refused".into(),
    };
    let report = report::rejecting(list, why)?;
    // git reads no answer until it has sent its whole pack.
    let _ = timeout(within, async { while let Some(Ok(_)) = rest.frame().await {} }).await;
    Some(([(CONTENT_TYPE, report::MEDIA_TYPE)], report).into_response())
}
