//! Moving lines between our own stdin and stdout and the agent's. Neither direction waits for the other.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::error;

use super::{Passage, Wrapper};
use crate::os::process_group::ProcessGroup;
use crate::os::signals::shell_status;
use crate::protocol::{Line, Lines};

/// Buzz's harness itself takes no line over 10 MB.
const LONGEST_LINE: usize = 32 << 20;
const LINES_WAITING: usize = 32;
const STUCK: Duration = Duration::from_secs(5);
/// For the agent to finish once its stdin has closed, and for its last output once it has exited.
const GRACE: Duration = Duration::from_secs(1);

enum Ending {
    ClientLeft,
    AgentLeft,
    Fault(&'static str),
}

impl Wrapper {
    /// Gives the agent's exit status, or 0 if we had to end it because we were told to stop.
    pub async fn serve_stdio(&self, mut agent: ProcessGroup, stop: impl Future) -> u8 {
        let (Some(agent_in), Some(agent_out), _) = agent.take_pipes() else { return 1 };
        let ((to_agent, for_agent), (to_client, for_client)) =
            (mpsc::channel(LINES_WAITING), mpsc::channel(LINES_WAITING));
        let mut feeding = pin!(async {
            write_lines(for_agent, agent_in).await;
            pending::<()>().await
        });
        let answers = to_client.clone();
        let mut passing_back = pin!(async {
            let reading = async {
                let ending = read_lines(agent_out, Ending::AgentLeft, async |line| {
                    to_client
                        .send(Some(self.pass_from_agent(line).await))
                        .await
                        .err()
                        .map(|_| Ending::ClientLeft)
                })
                .await;
                let _ = to_client.send(None).await;
                ending
            };
            let writing = async { write_lines(for_client, tokio::io::stdout()).await };
            let (mut reading, mut writing) = (pin!(reading), pin!(writing));
            tokio::select! {
                biased;
                ending = &mut reading => { writing.await; ending }
                () = &mut writing => Ending::ClientLeft,
            }
        });
        let passing_on = read_lines(tokio::io::stdin(), Ending::ClientLeft, async |line| {
            let sending = match self.pass_from_client(line) {
                Passage::ToAgent(line) => to_agent.send(Some(line)),
                Passage::Back(line) => answers.send(Some(line)),
            };
            // While we wait here, we would not see our stdin close.
            timeout(STUCK, sending).await.err().map(|_| Ending::Fault("it has stopped reading"))
        });
        let (ending, has_passed_all) = tokio::select! {
            ending = &mut passing_back => (ending, true),
            ending = passing_on => (ending, false),
            // What it started may hold its stdout open.
            () = async { drop(agent.wait().await); sleep(GRACE).await } => (Ending::AgentLeft, true),
            _ = stop => (Ending::ClientLeft, false),
            () = &mut feeding => (Ending::AgentLeft, false),
            () = self.obey_owner(&to_agent) => (Ending::AgentLeft, false),
        };
        self.close(!matches!(ending, Ending::ClientLeft));

        let finishing = async {
            let _ = to_agent.send(None).await;
            if !has_passed_all {
                passing_back.await;
            }
            agent.wait().await.ok()
        };
        let status = tokio::select! {
            status = timeout(GRACE, finishing) => status.ok().flatten().map(shell_status),
            () = feeding => None,
        };
        agent.end().await;
        match ending {
            Ending::ClientLeft => status.unwrap_or(0),
            Ending::AgentLeft => status.unwrap_or(1),
            Ending::Fault(why) => {
                error!("the agent is ended: {why}");
                1
            }
        }
    }

    async fn obey_owner(&self, to_agent: &mpsc::Sender<Option<String>>) {
        let activity = self.inside.dispatcher.activity().filter(|_| self.settings.reports_activity);
        let Some(activity) = activity else { return pending().await };
        let cancel = |channel| {
            let lines = self.cancel_in(channel);
            // An agent that has stopped reading has lost its tools all the same.
            lines.iter().for_each(|line| drop(to_agent.try_send(Some(line.clone()))));
            !lines.is_empty()
        };
        activity.obey_owner(&self.inside.engine, cancel).await;
    }
}

async fn read_lines(
    from: impl AsyncRead + Unpin,
    at_end: Ending,
    handle: impl AsyncFn(String) -> Option<Ending>,
) -> Ending {
    let mut lines = Lines::new(BufReader::with_capacity(64 << 10, from), LONGEST_LINE);
    loop {
        match lines.next().await {
            Ok(Some(Line::Whole(bytes))) => {
                let line = String::from_utf8(bytes)
                    .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into());
                if let Some(ending) = handle(line).await {
                    return ending;
                }
            }
            Ok(Some(_)) => return Ending::Fault("an ACP message is over the limit of 32 MiB"),
            Ok(None) | Err(_) => return at_end,
        }
    }
}

/// Until it is given nothing, or cannot write.
async fn write_lines(mut lines: mpsc::Receiver<Option<String>>, mut to: impl AsyncWrite + Unpin) {
    while let Some(Some(line)) = lines.recv().await {
        if to.write_all((line + "\n").as_bytes()).await.is_err() || to.flush().await.is_err() {
            return;
        }
    }
}
