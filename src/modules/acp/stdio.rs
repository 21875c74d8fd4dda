//! Moving lines between our own stdin and stdout and the agent's. Neither direction waits for the other.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::error;

use super::wrapper::{Output, Wrapper};
use crate::os::process_group::ProcessGroup;
use crate::os::signals::shell_status;
use crate::protocol::{Line, Lines};

/// Buzz's harness itself takes no line over 10 MB.
const MAX_LINE_BYTES: usize = 32 << 20;
const MAX_QUEUED_LINES: usize = 32;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// The time for the agent to exit once its stdin has closed, and for its last output after that.
const GRACE: Duration = Duration::from_secs(1);

enum Exit {
    ClientLeft,
    AgentLeft,
    NotReading,
    TooLong,
}

/// Returns the agent's exit status, or 0 if we had to end it because we were told to stop.
pub async fn serve_stdio(wrapper: &Wrapper, mut agent: ProcessGroup, stop: impl Future) -> u8 {
    let (Some(agent_in), Some(agent_out), _) = agent.take_pipes() else { return 1 };
    let (to_agent, for_agent) = mpsc::channel(MAX_QUEUED_LINES);
    let (to_client, for_client) = mpsc::channel(MAX_QUEUED_LINES);
    // The timeout is there because, while we wait for a queue, we would not see our stdin close.
    let enqueue = async |output| {
        let sending = match output {
            Output::ToAgent(line) => to_agent.send(Some(line)),
            Output::ToClient(line) => to_client.send(Some(line)),
        };
        timeout(QUEUE_TIMEOUT, sending).await.err().map(|_| Exit::NotReading)
    };
    let mut writing_to_agent = pin!(async {
        write_lines(for_agent, agent_in).await;
        pending::<()>().await
    });
    let mut agent_to_client = pin!(async {
        let forward = async |line| match wrapper.handle_agent_line(line).await? {
            // A slow client only slows the agent down.
            Output::ToClient(line) => {
                to_client.send(Some(line)).await.err().map(|_| Exit::ClientLeft)
            }
            output => enqueue(output).await,
        };
        let reading = async {
            let reason = read_lines(agent_out, Exit::AgentLeft, forward).await;
            let _ = to_client.send(None).await;
            reason
        };
        let mut writing = pin!(write_lines(for_client, tokio::io::stdout()));
        tokio::select! {
            biased;
            reason = reading => { writing.await; reason }
            () = &mut writing => Exit::ClientLeft,
        }
    });
    let forward = async |line| enqueue(wrapper.handle_client_line(line)).await;
    // An agent that has stopped reading misses this, and has lost its tools all the same.
    let send_cancel = |line| drop(to_agent.try_send(Some(line)));
    let (reason, is_flushed) = tokio::select! {
        reason = &mut agent_to_client => (reason, true),
        reason = read_lines(tokio::io::stdin(), Exit::ClientLeft, forward) => (reason, false),
        // What the agent started may hold its stdout open.
        () = async { drop(agent.wait().await); sleep(GRACE).await } => (Exit::AgentLeft, true),
        _ = stop => (Exit::ClientLeft, false),
        () = &mut writing_to_agent => (Exit::AgentLeft, false),
        () = wrapper.turns.handle_owner_cancels(send_cancel) => (Exit::AgentLeft, false),
    };
    wrapper.turns.close(!matches!(reason, Exit::ClientLeft));

    let finishing = async {
        let _ = to_agent.send(None).await;
        if !is_flushed {
            agent_to_client.await;
        }
        agent.wait().await.ok()
    };
    let status = tokio::select! {
        status = timeout(GRACE, finishing) => status.ok().flatten().map(shell_status),
        () = writing_to_agent => None,
    };
    agent.end().await;
    match reason {
        Exit::ClientLeft => return status.unwrap_or(0),
        Exit::AgentLeft => return status.unwrap_or(1),
        Exit::NotReading => error!("the agent is ended: it has stopped reading"),
        Exit::TooLong => error!("the agent is ended: an ACP message is over the limit of 32 MiB"),
    }
    1
}

async fn read_lines(
    from: impl AsyncRead + Unpin,
    at_end: Exit,
    handle: impl AsyncFn(String) -> Option<Exit>,
) -> Exit {
    let mut lines = Lines::new(BufReader::with_capacity(64 << 10, from), MAX_LINE_BYTES);
    while let Ok(Some(line)) = lines.next().await {
        let Line::Whole(bytes) = line else { return Exit::TooLong };
        let line = String::from_utf8(bytes)
            .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into());
        if let Some(reason) = handle(line).await {
            return reason;
        }
    }
    at_end
}

/// Writes each line, until it receives `None` or a write fails.
async fn write_lines(mut lines: mpsc::Receiver<Option<String>>, mut to: impl AsyncWrite + Unpin) {
    while let Some(Some(line)) = lines.recv().await {
        if to.write_all((line + "\n").as_bytes()).await.is_err() || to.flush().await.is_err() {
            return;
        }
    }
}
