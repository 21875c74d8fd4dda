//! `keystile connect`: stdin and stdout, for a client that cannot speak HTTP.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, FutureExt, abortable};
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader, Stdout, stdin, stdout};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::Failure;
use super::bridge::{Bridge, refuse};
use super::sidecar_client::SidecarClient;
use crate::domain::text::is_plain_name;
use crate::domain::{Code, Refusal};
use crate::jsonrpc::{DEEPEST, Line, Lines, Message, salvage_id};

pub(super) const HELP: &str = "It reads KEYSTILE_URL, and KEYSTILE_TOKEN or KEYSTILE_TOKEN_FILE.\n\n\
    Example: KEYSTILE_URL=http://127.0.0.1:7450 KEYSTILE_TOKEN_FILE=token keystile connect buzz";

const LONGEST_LINE: usize = 16 << 20;
/// The sidecar's default for one session.
const MOST_IN_FLIGHT: usize = 64;
/// Those beyond the ones in flight can still be cancelled. Further lines wait in the pipe.
const MOST_UNANSWERED: usize = 256;
const AFTER_INPUT_ENDS: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Options {
    /// The target to serve, such as `buzz`
    #[arg(value_parser = plain_name)]
    target: String,
}

fn plain_name(name: &str) -> Result<String, &'static str> {
    is_plain_name(name).then(|| name.to_owned()).ok_or("not a target's name")
}

pub(super) async fn connect(options: Options) -> Result<(), Failure> {
    let bridge = Bridge::new(SidecarClient::from_environment()?, &options.target);
    let (mut input, mut output) = (Lines::new(BufReader::new(stdin()), LONGEST_LINE), stdout());
    let places = Semaphore::new(MOST_IN_FLIGHT);
    let mut in_flight = pin!(FuturesUnordered::new());
    let mut cancellable: Vec<(u64, Value, AbortHandle)> = Vec::new();
    let (mut serial, mut input_open) = (0, true);

    while input_open || !in_flight.is_empty() {
        let line = tokio::select! {
            Some((done, answer)) = in_flight.next() => {
                cancellable.retain(|(serial, ..)| *serial != done);
                write(&mut output, answer).await?;
                continue;
            }
            line = input.next(), if input_open && in_flight.len() < MOST_UNANSWERED => line?,
            () = sleep(AFTER_INPUT_ENDS), if !input_open => {
                return Err(Failure::Failed("the sidecar does not answer".into()));
            }
        };
        match line.map(read_message) {
            None => input_open = false,
            Some(Err(answer)) => write(&mut output, Some(answer)).await?,
            // Over HTTP, hanging up is how a request is cancelled.
            Some(Ok(message)) if message.method == "notifications/cancelled" => {
                let meant =
                    cancellable.iter().filter(|(_, id, _)| Some(id) == message.param("requestId"));
                meant.for_each(|(.., call)| call.abort());
            }
            Some(Ok(message)) => {
                serial += 1;
                let id = message.id.clone();
                let (call, handle) = abortable(async {
                    let _place = places.acquire().await;
                    bridge.forward(message).await
                });
                cancellable.extend(id.map(|id| (serial, id, handle)));
                in_flight.push(call.map(move |answer| (serial, answer.ok().flatten())));
            }
        }
    }
    Ok(())
}

fn read_message(line: Line) -> Result<Message, Value> {
    match line {
        Line::Whole(bytes) => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            Message::parse(bytes, DEEPEST).map_err(|fault| fault.to_response())
        }
        Line::TooLong(start) => {
            let message = format!("The line is over the limit of {LONGEST_LINE} bytes. Send less.");
            Err(refuse(&salvage_id(&start), &Refusal::new(Code::TooLarge, message)))
        }
    }
}

async fn write(output: &mut Stdout, answer: Option<Value>) -> std::io::Result<()> {
    let Some(answer) = answer else { return Ok(()) };
    output.write_all(format!("{answer}\n").as_bytes()).await?;
    output.flush().await
}
