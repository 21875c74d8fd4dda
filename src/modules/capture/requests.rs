//! The host's requests on one link. They are parsed and judged as any client's are.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::link::Link;
use crate::domain::{Code, Refusal, Token, random};
use crate::modules::gateway::Settings;
use crate::protocol::mcp::ProtocolVersion;
use crate::protocol::number::REFUSED;
use crate::protocol::{Fault, Line, Message, salvage_id};
use crate::server::AppState;
use crate::server::mcp::{Answer, Exchange, McpBackend, start_exchange, take_notification};

pub(super) async fn serve(link: Link, state: &Arc<AppState>, server: &Settings, token: &Token) {
    let Link { mut lines, mut sealer } = link;
    let Some(backend) = state.backend(&server.name) else { return };
    let label = hex::encode(random::<8>().unwrap_or_default());
    let (host, mut under_way) = (
        Host { state, backend, server, token, label },
        FuturesUnordered::<JoinHandle<Option<Answer>>>::new(),
    );
    // A host that has stopped reading must lose its turn before the next one's wait runs out.
    let write_timeout = server.timeout.0 / 2;
    let mut send = async |line: &str| {
        matches!(timeout(write_timeout, sealer.send_line(line)).await, Ok(Ok(())))
    };
    loop {
        // Nothing is read while an answer is written, so a host that does not read gets no further.
        let written = tokio::select! {
            biased;
            Some(answered) = under_way.next() => match answered {
                Ok(Some(answer)) => send(&answer.text).await,
                _ => continue,
            },
            () = state.draining.cancelled(), if under_way.is_empty() => return,
            line = lines.next() => {
                let Ok(Some(line)) = line else { return };
                match host.start(line) {
                    Ok(task) => {
                        under_way.extend(task);
                        continue;
                    }
                    Err(fault) => {
                        state.metrics.count_refusal(fault.refusal.code);
                        send(&fault.to_response().to_string()).await
                    }
                }
            }
        };
        if !written {
            return;
        }
    }
}

struct Host<'a> {
    state: &'a Arc<AppState>,
    backend: &'a Arc<dyn McpBackend>,
    server: &'a Settings,
    token: &'a Token,
    label: String,
}

impl Host<'_> {
    fn start(&self, line: Line) -> Result<Option<JoinHandle<Option<Answer>>>, Fault> {
        let Self { state, backend, server: settings, token, label } = self;
        let parsed = match line {
            Line::Whole(bytes) => Message::parse(&bytes, settings.max_depth),
            Line::TooLong(start) => {
                let message = format!(
                    "The request is over the limit of {} bytes (max_request).",
                    settings.max_request
                );
                Err(Fault {
                    number: REFUSED,
                    id: salvage_id(&start),
                    refusal: Refusal::new(Code::TooLarge, message),
                })
            }
            Line::Tail(_) => return Ok(None),
        };
        let id = parsed.as_ref().map_or_else(
            |fault| fault.id.clone(),
            |message| message.id.clone().unwrap_or_default(),
        );
        let caller = state.pipeline.authenticate(token);
        let caller =
            caller.map_err(|refusal| Fault { number: REFUSED, id: id.clone(), refusal })?;
        let reject = |fault: &Fault| {
            _ = state.pipeline.reject(&caller, &settings.name, fault.refusal.clone())
        };
        let message = parsed.inspect_err(reject)?;
        if message.id.is_none() {
            return take_notification(&***backend, &caller, label, &message)
                .inspect_err(reject)
                .map(|()| None);
        }
        // A server with a profile has no notifications, and no argument that is costly to judge.
        let ((notifications, _), size) = (mpsc::channel(1), 0);
        let (client, protocol, headers) =
            (label.clone(), ProtocolVersion::Handshake, Default::default());
        let exchange = Exchange { client, protocol, id, message, size, headers, notifications };
        Ok(Some(tokio::spawn(start_exchange(state, backend, caller, exchange))))
    }
}
