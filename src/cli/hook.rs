//! `keystile hook`. It prints nothing and exits with 0, since an agent would act on either.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use crate::domain::ChannelId;
use crate::modules::activity::hooks::{Payload, Source};
use crate::os::console::{Failure, Result, note};
use crate::protocol::sidecar_client::SidecarClient;

/// These are short, because the agent's turn waits for the hook.
const STDIN_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    /// The agent whose hook this is: hermes, claude or codex
    source: Source,
    /// The turn's channel. The default is the session's
    #[arg(long, value_name = "UUID")]
    channel: Option<String>,
    /// Say on stderr why an event did not reach the sidecar
    #[arg(long)]
    verbose: bool,
}

pub async fn hook(options: Options) -> u8 {
    if let (Err(failure), true) = (forward(&options).await, options.verbose) {
        note(failure.describe().0);
    }
    0
}

/// Handles a command line that cannot be parsed. Status 2 would block the agent's action.
pub async fn handle_usage_error(failure: Failure) -> u8 {
    if std::env::args_os().any(|word| word == "--verbose") {
        note(failure.describe().0);
    }
    // The agent still gets to write all of its payload.
    read_payload().await;
    0
}

/// Reads stdin until it ends or stalls. Leaving earlier would break the agent's pipe.
async fn read_payload() -> Option<Payload> {
    let arrived = Arc::new(AtomicBool::new(false));
    let input = FlagOnRead(io::stdin(), Arc::clone(&arrived));
    let mut reading = tokio::task::spawn_blocking(|| Payload::read(input));
    loop {
        match timeout(STDIN_IDLE_TIMEOUT, &mut reading).await {
            Ok(payload) => return payload.ok()?,
            Err(_) if arrived.swap(false, Ordering::Relaxed) => {}
            Err(_) => return None,
        }
    }
}

/// A reader that sets its flag whenever input arrives.
struct FlagOnRead<R>(R, Arc<AtomicBool>);

impl<R: Read> Read for FlagOnRead<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|_| self.1.store(true, Ordering::Relaxed))
    }
}

async fn forward(options: &Options) -> Result {
    // Only the members that were kept leave this process.
    let payload =
        read_payload().await.ok_or("stdin did not hold a hook's JSON payload, or did not end")?;
    let (body, source) = (json!(payload), options.source.as_str());
    if payload.into_reports(options.source, None).is_empty() {
        return Err(format!("this is not an event of {source}'s that tells of a turn").into());
    }
    let mut route = format!("/v1/hooks/{source}");
    if let Some(channel) = options.channel.as_deref().filter(|channel| !channel.is_empty()) {
        let channel: ChannelId = channel.parse().map_err(|why| format!("--channel: {why}"))?;
        route += &format!("?channel={channel}");
    }
    let client = SidecarClient::from_environment()?;
    let answer = timeout(SEND_TIMEOUT, client.post(&route, &body)).await;
    let answer = answer.map_err(|_| "the sidecar did not answer in time")?;
    match answer.unwrap_or_else(|refusal| refusal.to_json()).pointer("/error/message") {
        Some(message) => Err(Failure::Failed(message.as_str().unwrap_or_default().into())),
        None => Ok(()),
    }
}
