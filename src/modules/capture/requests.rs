//! The host's requests on one link. They are parsed and judged as any client's are.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::link::Link;
use crate::domain::{Code, Refusal, Token, random};
use crate::modules::gateway::Settings;
use crate::protocol::budget::out_of_memory;
use crate::protocol::mcp::ProtocolVersion;
use crate::protocol::number::REFUSED;
use crate::protocol::{Fault, Line, Message, salvage_id};
use crate::server::AppState;
use crate::server::mcp::{
    Answer, Exchange, McpBackend, Notifier, start_exchange, take_notification,
};

type Task = JoinHandle<Option<Answer>>;

pub async fn serve(link: Link, state: &Arc<AppState>, server: &Settings, token: &Token) {
    let Link { mut lines, mut sealer } = link;
    let Some(backend) = &state.backend(&server.name) else { return };
    let label = hex::encode(random::<8>().unwrap_or_default());
    let host = Peer { state, backend, server, token, label };
    let mut under_way = FuturesUnordered::<Task>::new();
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

struct Peer<'a> {
    state: &'a Arc<AppState>,
    backend: &'a Arc<dyn McpBackend>,
    server: &'a Settings,
    token: &'a Token,
    label: String,
}

impl Peer<'_> {
    fn start(&self, line: Line) -> Result<Option<Task>, Fault> {
        let Self { state, backend, server, token, label } = self;
        let parsed = match line {
            Line::Whole(bytes) => Message::parse(&bytes, server.max_depth),
            Line::TooLong(start) => {
                let limit = server.max_request;
                let message =
                    format!("The request is over the limit of {limit} bytes (max_request).");
                let refusal = Refusal::new(Code::TooLarge, message);
                Err(Fault { number: REFUSED, id: salvage_id(&start), refusal })
            }
            Line::Tail(_) => return Ok(None),
        };
        let id = match &parsed {
            Ok(message) => message.id.clone().unwrap_or_default(),
            Err(fault) => fault.id.clone(),
        };
        let refused = |refusal| Fault { number: REFUSED, id: id.clone(), refusal };
        let caller = state.pipeline.authenticate(token).map_err(refused)?;
        let reject =
            |it: &Fault| _ = state.pipeline.reject(&caller, &server.name, it.refusal.clone());
        let message = parsed.inspect_err(reject)?;
        if message.id.is_none() {
            take_notification(&***backend, &caller, label, &message).inspect_err(reject)?;
            return Ok(None);
        }
        let share = state.pipeline.share(caller.session());
        let mut held = share.reservation();
        held.try_grow(message.params().text().len())
            .then_some(())
            .ok_or_else(|| refused(out_of_memory()))?;
        // A server with a profile has no notifications.
        let ((notifications, _), headers) = (Notifier::new(share), Default::default());
        let (client, protocol) = (label.clone(), ProtocolVersion::Handshake);
        let arrived = std::time::Instant::now();
        let name = backend.audit_name(&message);
        let exchange = Exchange { client, protocol, id, message, headers, notifications, arrived };
        Ok(Some(tokio::spawn(start_exchange(
            state,
            backend,
            caller.into(),
            (exchange, name),
            held,
        ))))
    }
}
