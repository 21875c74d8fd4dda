//! An MCP server as a child process, on stdin and stdout.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, Command};

use tokio::time::{sleep, timeout};
use tracing::info;

use super::lines::pass_on;
use crate::domain::Code;
use crate::domain::text::printable;
use crate::modules::gateway::services::Services;
use crate::modules::gateway::settings::{Launch, Settings};
use crate::modules::gateway::upstream::{
    Ends, Incoming, Outbound, Transport, WireMessage, undisturbed,
};
use crate::os::process_group::ProcessGroup;
use crate::protocol::{Line, Lines};

/// All that a child gets of our own environment.
const INHERITED: [&str; 3] = ["PATH", "HOME", "SystemRoot"];
const PIPE_BUFFER: usize = 64 << 10;
const LONGEST_LOGGED_LINE: usize = 16 << 10;
/// For the last output of a child that has exited, and for the status of one that has hung up.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// A child is stuck if one message takes longer than this, and `timeout`, to pass its pipe.
const STUCK: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct ChildServer {
    pub settings: Arc<Settings>,
    pub launch: Arc<Launch>,
    pub services: Arc<Services>,
}

impl Transport for ChildServer {
    fn carry(&self, ends: Ends) -> BoxFuture<'static, ()> {
        self.clone().run(ends).boxed()
    }
}

pub fn command_of(settings: &Settings, launch: &Launch) -> Command {
    let inherited = INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(&launch.program);
    command.args(&launch.arguments).current_dir(&settings.folder).env_clear().envs(inherited);
    command.envs(launch.environment.iter().map(|(name, value)| (name, value.as_str())));
    command
}

impl ChildServer {
    fn spawn(&self) -> io::Result<ProcessGroup> {
        let mut command = self.services.launcher.wrap(command_of(&self.settings, &self.launch))?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(if self.launch.logs_stderr { Stdio::piped() } else { Stdio::null() });
        ProcessGroup::spawn(command)
    }

    async fn run(self, Ends { outgoing, incoming, .. }: Ends) {
        let tell_lost =
            async |why| drop(incoming.send(Incoming::Lost(Code::UpstreamFailed, why)).await);
        let is_quiet = self.settings.profile.is_some();
        let mut group = match self.spawn() {
            Ok(group) => group,
            Err(error) => {
                let program = printable(&self.launch.program.to_string_lossy());
                let program = if is_quiet { "the first word of its `command`" } else { &program };
                return tell_lost(format!("cannot start {program}: {error}")).await;
            }
        };
        let (stdin, stdout, stderr) = group.take_pipes();
        let log = stderr.map(|stderr| tokio::spawn(self.clone().log(stderr)));
        if let Some((stdin, stdout)) = stdin.zip(stdout) {
            let lines = Lines::new(
                BufReader::with_capacity(PIPE_BUFFER, stdout),
                self.settings.max_response,
            );
            let why = tokio::select! {
                () = undisturbed(incoming.closed()) => None,
                why = pass_on(lines, &incoming, self.patience()) => Some(why),
                why = self.write(stdin, outgoing) => Some(why),
                _ = undisturbed(group.wait().then(|_| sleep(LAST_WORDS))) => Some("it exited"),
            };
            if let Some(why) = why {
                let status = timeout(LAST_WORDS, group.wait()).await.ok().and_then(Result::ok);
                let mut why =
                    status.map_or(why.to_owned(), |status| format!("it ended with {status}"));
                if log.is_none() && !is_quiet {
                    why += r#"; set stderr = "log" to see its messages"#;
                }
                tell_lost(why).await;
            }
        }
        group.end().await;
        if let Some(mut log) = log {
            let _ = timeout(LAST_WORDS, &mut log).await;
            log.abort();
        }
    }

    fn patience(&self) -> Duration {
        STUCK.max(self.settings.timeout.0)
    }

    async fn write(&self, mut stdin: ChildStdin, mut outgoing: Outbound) -> &'static str {
        while let Some(WireMessage { text, awaited, .. }) = outgoing.next().await {
            if awaited.is_some_and(|(_, over)| over.is_cancelled()) {
                continue;
            }
            match timeout(self.patience(), stdin.write_all((text + "\n").as_bytes())).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => break,
                Err(_) => return "it has stopped reading its stdin",
            }
        }
        // What it has written may still answer a call.
        sleep(LAST_WORDS).await;
        "it closed its stdin"
    }

    async fn log(self, stderr: ChildStderr) {
        let (server, mut lines) =
            (&self.settings.name, Lines::new(BufReader::new(stderr), LONGEST_LOGGED_LINE));
        while let Ok(Some(line)) = lines.next().await {
            match line {
                Line::Whole(bytes) => {
                    let text = String::from_utf8_lossy(bytes.trim_ascii_end());
                    info!(
                        server,
                        "stderr: {}",
                        printable(self.services.secrets.redact(&text).as_deref().unwrap_or(&text))
                    );
                }
                // Cut anywhere, it could end in part of a secret.
                Line::TooLong(_) => info!(server, "stderr: (a line too long to show)"),
                Line::Tail(_) => {}
            }
        }
    }
}
