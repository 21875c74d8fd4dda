//! The host's requests on one link. They are parsed and judged as any client's are.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::domain::{Code, Refusal, Token, random};
use crate::modules::capture::link::Link;
use crate::modules::gateway::{Answer, Client, Exchange, Server};
use crate::os;
use crate::protocol::mcp::{CANCELLED, ProtocolVersion};
use crate::protocol::number::{INVALID_REQUEST, REFUSED};
use crate::protocol::{Fault, Line, Message, salvage_id};
use crate::server::AppState;

pub(super) async fn serve(link: Link, inside: &AppState, server: &Arc<Server>, token: &Token) {
    let Link { mut lines, mut sealer } = link;
    let label = hex::encode(random::<8>().unwrap_or_default());
    let (host, mut under_way) = (Host { inside, server, token, label }, FuturesUnordered::new());
    // A host that has stopped reading must lose its turn before the next one's wait runs out.
    let patience = server.settings().timeout.0 / 2;
    let mut send =
        async |line: &str| matches!(timeout(patience, sealer.send_line(line)).await, Ok(Ok(())));
    loop {
        // Nothing is read while an answer is written, so a host that does not read gets no further.
        let written = tokio::select! {
            biased;
            Some(answered) = under_way.next() => match answered {
                Ok(Some(Answer { text, turn: _held, .. })) => send(&text).await,
                _ => continue,
            },
            () = inside.draining.cancelled(), if under_way.is_empty() => return,
            line = lines.next() => {
                let Ok(Some(line)) = line else { return };
                match host.start(line) {
                    Ok(task) => {
                        under_way.extend(task);
                        continue;
                    }
                    Err(fault) => {
                        inside.metrics.count_refusal(fault.refusal.code);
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
    inside: &'a AppState,
    server: &'a Arc<Server>,
    token: &'a Token,
    label: String,
}

impl Host<'_> {
    fn start(&self, line: Line) -> Result<Option<JoinHandle<Option<Answer>>>, Fault> {
        let (Self { inside, server, token, .. }, settings) = (self, self.server.settings());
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
        let caller = inside.engine.authenticate(token, os::now());
        let caller =
            caller.map_err(|refusal| Fault { number: REFUSED, id: id.clone(), refusal })?;
        let message = parsed.and_then(|message| {
            match message.id.is_none() && !message.method.starts_with("notifications/") {
                // The Actor would run a tool even so.
                true => Err(Fault {
                    number: INVALID_REQUEST,
                    id: Value::Null,
                    refusal: Refusal::invalid("A request needs an `id`."),
                }),
                false => Ok(message),
            }
        });
        let message = message.inspect_err(|fault| {
            inside.engine.refuse(
                &caller,
                &settings.name,
                "request",
                fault.refusal.clone(),
                os::now(),
            );
        })?;
        let client = Client { services: inside.services(), caller, label: self.label.clone() };
        if message.id.is_none() {
            if message.method == CANCELLED {
                server.cancel_for(&client, &message);
            }
            return Ok(None);
        }
        // A server with a profile has no notifications.
        let (notices, _) = mpsc::channel(1);
        Ok(Some(server.exchange(Exchange {
            client,
            era: ProtocolVersion::Handshake,
            id,
            message,
            // The profile takes no argument that is costly to judge.
            size: 0,
            mirrored: None,
            notices,
        })))
    }
}
