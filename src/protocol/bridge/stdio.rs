//! Serving a client on stdin and stdout through a bridge.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, FutureExt, abortable};
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader, BufWriter, stdin, stdout};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;

use super::{Bridge, Output, refuse};
use crate::domain::{Code, Refusal};
use crate::protocol::mcp::CANCELLED;
use crate::protocol::{DEEPEST, Line, Lines, Message, id_in, salvage_id, salvage_last_id};

const MAX_LINE: usize = 16 << 20;
/// The sidecar's default for one session, less one for the stream of notifications.
const MAX_IN_FLIGHT: usize = 63;
/// Those beyond the ones in flight can still be cancelled. Further lines wait in the pipe.
const MAX_UNANSWERED: usize = 256;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10 * 60);

struct Call {
    serial: u64,
    id: Value,
    /// A `subscriptions/listen`, which is not waited for.
    is_endless: bool,
    handle: AbortHandle,
}

impl Bridge {
    /// Serves until stdin has ended and every request is answered.
    pub async fn serve_stdio(&self) -> io::Result<()> {
        let (output, lines) = mpsc::channel(1);
        let read = async move {
            let emit = async |line| drop(output.send(line).await);
            let served = tokio::select! {
                served = self.read_requests(&emit) => served,
                () = self.listen(&emit) => Ok(()),
            };
            self.end_session().await;
            served
        };
        tokio::try_join!(read, write_lines(lines)).map(drop)
    }

    async fn read_requests(&self, emit: &impl AsyncFn(Output)) -> io::Result<()> {
        let mut input = Lines::new(BufReader::new(stdin()), MAX_LINE);
        let slots = Semaphore::new(MAX_IN_FLIGHT);
        let mut in_flight = pin!(FuturesUnordered::new());
        let mut calls: Vec<Call> = Vec::new();
        let (mut serial, mut input_open, mut awaits_id) = (0, true, false);

        while input_open || !in_flight.is_empty() {
            let line = tokio::select! {
                Some(done) = in_flight.next() => {
                    calls.retain(|call| call.serial != done);
                    continue;
                }
                line = input.next(), if input_open && in_flight.len() < MAX_UNANSWERED => line?,
                () = sleep(DRAIN_TIMEOUT), if !input_open => {
                    return Err(io::Error::other("the sidecar does not answer"));
                }
            };
            let Some(line) = line else {
                input_open = false;
                calls.iter().filter(|call| call.is_endless).for_each(|call| call.handle.abort());
                continue;
            };
            let Some(message) = read_message(line, &mut awaits_id) else { continue };
            let request = message.as_ref().ok();
            // Hanging up cancels in the stateless version, and passing this on in the others.
            let cancelled = request.filter(|message| message.method == CANCELLED);
            let cancelled =
                cancelled.and_then(|message| message.params().get("requestId")).map(id_in);
            for call in calls.iter().filter(|call| Some(&call.id) == cancelled.as_ref()) {
                call.handle.abort();
            }

            let id = request.and_then(|message| message.id.clone());
            let is_endless =
                request.is_some_and(|message| message.method == "subscriptions/listen");
            let slot = id.is_some().then(|| slots.acquire());
            let (call, handle) = abortable(async move {
                let _slot = futures_util::future::OptionFuture::from(slot).await;
                let answer = match message {
                    Ok(message) => self.forward(message, emit).await,
                    Err(answer) => Some(answer.into()),
                };
                if let Some(answer) = answer {
                    emit(answer).await;
                }
            });
            serial += 1;
            calls.extend(id.map(|id| Call { serial, id, is_endless, handle }));
            in_flight.push(call.map(move |_| serial));
        }
        Ok(())
    }
}

/// Parses a line. An `Err` is the answer to give. A long line whose id comes last is answered
/// at its end.
fn read_message(line: Line, awaits_id: &mut bool) -> Option<Result<Message, String>> {
    let id = match line {
        Line::Whole(bytes) => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            return Some(
                Message::parse(bytes, DEEPEST).map_err(|fault| fault.to_response().to_string()),
            );
        }
        Line::TooLong(start) => {
            let id = salvage_id(&start);
            *awaits_id = id.is_null();
            (!*awaits_id).then_some(id)?
        }
        Line::Tail(end) => awaits_id.then(|| salvage_last_id(&end))?,
    };
    let message = format!("The line is over the limit of {MAX_LINE} bytes. Send less.");
    Some(Err(refuse(&id, &Refusal::new(Code::TooLarge, message))))
}

async fn write_lines(mut lines: mpsc::Receiver<Output>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(64 << 10, stdout());
    while let Some(line) = lines.recv().await {
        output.write_all(line.text.as_bytes()).await?;
        output.write_all(b"\n").await?;
        output.flush().await?;
    }
    Ok(())
}
