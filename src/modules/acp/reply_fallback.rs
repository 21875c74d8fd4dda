//! `agent.reply_fallback`: posting the agent's final text when its turn has sent no message.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, json};
use tokio::time::sleep;
use tracing::warn;

use super::harness::Route;
use crate::domain::Code;
use crate::engine::Minted;
use crate::modules::CallError;
use crate::modules::custody::tools::SEND_MESSAGE;
use crate::server::AppState;
use crate::vault::BUZZ;

/// A part of this size fits Buzz's smallest frame even if JSON doubles it.
const MAX_PART_BYTES: usize = 30_000;

/// Posts the text in parts, each through the session's rules.
pub async fn post(app: &AppState, minted: &Minted, route: Route, text: &str) {
    let Route { channel: Some(channel), mut reply_to, .. } = route else { return };
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (fitting, beyond) = rest.split_at(rest.floor_char_boundary(MAX_PART_BYTES));
        let line_end =
            fitting.rfind('\n').filter(|end| !beyond.is_empty() && *end > MAX_PART_BYTES / 2);
        let (part, later) = rest.split_at(line_end.unwrap_or(fitting.len()));
        let arguments = Map::from_iter([
            ("channel".into(), json!(channel)),
            ("reply_to".into(), json!(reply_to)),
            ("content".into(), json!(part)),
        ]);
        let caller = Arc::new(app.engine.on_behalf_of(minted));
        let sent = app.dispatcher.call(caller, BUZZ, SEND_MESSAGE, arguments, Default::default());
        if let Err(CallError::Refused(refusal) | CallError::UnknownTool(refusal)) = sent.await {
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
