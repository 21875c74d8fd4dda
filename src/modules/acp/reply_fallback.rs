//! `agent.reply_fallback`: posting the agent's final text when its turn has sent no message.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use super::{harness::Route, services::Services};
use crate::domain::Code;
use crate::engine::Minted;
use crate::modules::custody::SEND_MESSAGE;
use crate::protocol::JsonBuf;
use crate::server::mcp::{CallError, call_tool};
use crate::vault::BUZZ;

/// A part of this size fits Buzz's smallest frame even if JSON doubles it.
const MAX_PART_BYTES: usize = 30_000;

/// Posts the text in parts, each through the session's rules.
pub async fn post(services: &Services, minted: &Minted, route: Route, text: &str) {
    let Route { channel: Some(channel), mut reply_to, .. } = route else { return };
    let Some(custody) = &services.custody else { return };
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (fitting, beyond) = rest.split_at(rest.floor_char_boundary(MAX_PART_BYTES));
        let end = fitting.rfind('\n').filter(|end| !beyond.is_empty() && *end > MAX_PART_BYTES / 2);
        let (part, later) = rest.split_at(end.unwrap_or(fitting.len()));
        let input = json!({ "channel": channel, "reply_to": reply_to, "content": part }).into();
        let send = |context, input: JsonBuf| async move {
            let arguments = serde_json::from_str(input.json().text()).unwrap_or_default();
            let sent =
                call_tool(custody.clone(), context, SEND_MESSAGE, arguments, Default::default());
            sent.await.map_err(|(CallError::Refused(it) | CallError::UnknownTool(it))| it)
        };
        let caller = services.sessions.on_behalf_of(&minted.session);
        if let Err(refusal) = services.pipeline.run(caller, BUZZ, input, send).await {
            // The question may have been deleted since.
            if refusal.code == Code::NotFound && reply_to.take().is_some() {
                continue;
            }
            let code = refusal.code.as_str();
            return warn!(code, "reply_fallback could not post the agent's answer");
        }
        rest = later.trim_start();
        if !rest.is_empty() {
            // Within a second, messages have no order.
            sleep(Duration::from_secs(1)).await;
        }
    }
}
