//! An MCP server as a child process, on stdin and stdout.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, Command};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::lines::pass_on;
use crate::domain::text::printable;
use crate::modules::gateway::{
    Ends, Incoming, Launch, Outbound, ServerError, Services, Settings, WireMessage, when_woken,
};
use crate::os::{child_output, process_group::ProcessGroup};
use crate::protocol::{Line, Lines};
use crate::server::Launcher;

/// All that a child gets of our own environment.
const INHERITED: [&str; 3] = ["PATH", "HOME", "SystemRoot"];
const PIPE_BUFFER: usize = 64 << 10;
const MAX_LOGGED_LINE: usize = 16 << 10;
/// Of a child's stderr, so many bytes are logged in a second. Each line counts as 100 more.
const MAX_LOGGED_BYTES: usize = 64 << 10;
/// How long we wait for the last output of a child that has exited, or the status of one that
/// has hung up.
const EXIT_GRACE: Duration = Duration::from_millis(100);
/// A child is stuck if one message takes longer than this, and `timeout`, to pass its pipe.
const MIN_PIPE_TIMEOUT: Duration = Duration::from_secs(30);

pub fn command_of(launch: &Launch) -> Command {
    let inherited = INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(&launch.program);
    command.args(&launch.arguments).current_dir(&launch.folder).env_clear().envs(inherited);
    command.envs(launch.environment.iter().map(|(name, value)| (name, value.as_str())));
    command
}

pub async fn run(
    (settings, launch): (Arc<Settings>, Arc<Launch>),
    services: Arc<Services>,
    launcher: Launcher,
    ends: Ends,
) {
    let Ends { outgoing, incoming, max_response, share, .. } = ends;
    let lost = async |why| drop(incoming.send(Incoming::Lost(ServerError::failed(why))).await);
    let is_quiet = settings.profile.is_some();
    share.make_way().await;
    let wrapped = launcher.wrap(command_of(&launch), launch.isolation());
    let spawned = wrapped.and_then(|(mut command, fence)| {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(if launch.logs_stderr { Stdio::piped() } else { Stdio::null() });
        let fence = launch.hosts.clone().zip(fence);
        let serving = fence.map(|(hosts, it)| hosts.serve(&settings.name, &services.egress, it));
        Ok((ProcessGroup::spawn(command)?, serving))
    });
    let (mut group, _serving) = match spawned {
        Ok(started) => started,
        Err(error) => {
            let program = printable(&launch.program.to_string_lossy());
            let program = if is_quiet { "the first word of its `command`" } else { &program };
            return lost(format!("cannot start {program}: {error}")).await;
        }
    };
    let (stdin, stdout, stderr) = group.take_pipes();
    let log = stderr.map(|stderr| tokio::spawn(log(stderr, settings.name.clone(), services)));
    if let Some((stdin, stdout)) = stdin.zip(stdout.and_then(|it| child_output(it).ok())) {
        let lines = Lines::new(BufReader::with_capacity(PIPE_BUFFER, stdout), max_response);
        let limit = MIN_PIPE_TIMEOUT.max(settings.timeout.0);
        let why = tokio::select! {
            () = when_woken(incoming.closed()) => None,
            why = pass_on(lines, &incoming, &share, limit) => Some(why),
            why = write(stdin, outgoing, limit) => Some(why),
            _ = when_woken(group.wait().then(|_| sleep(EXIT_GRACE))) => Some("it exited"),
        };
        if let Some(why) = why {
            let status = timeout(EXIT_GRACE, group.wait()).await.ok().and_then(Result::ok);
            let mut why = status.map_or(why.into(), |status| format!("it ended with {status}"));
            if log.is_none() && !is_quiet {
                why += r#"; check its `cwd`, and set stderr = "log" to see its messages"#;
            }
            lost(why).await;
        }
    }
    group.end().await;
    if let Some(mut log) = log {
        let _ = timeout(EXIT_GRACE, &mut log).await;
        log.abort();
    }
}

async fn write(mut stdin: ChildStdin, mut outgoing: Outbound, limit: Duration) -> &'static str {
    while let Some(WireMessage { text, awaited, .. }) = outgoing.next().await {
        if awaited.is_some_and(|(_, over)| over.is_cancelled()) {
            continue;
        }
        match timeout(limit, stdin.write_all((text + "\n").as_bytes())).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => break,
            Err(_) => return "it has stopped reading its stdin",
        }
    }
    // What it has written may still answer a call.
    sleep(EXIT_GRACE).await;
    "it closed its stdin"
}

async fn log(stderr: ChildStderr, server: String, services: Arc<Services>) {
    let mut lines = Lines::new(BufReader::new(stderr), MAX_LOGGED_LINE);
    let (mut second, mut logged) = (Instant::now(), 0);
    while let Ok(Some(line)) = lines.next().await {
        if second.elapsed() >= Duration::from_secs(1) {
            (second, logged) = (Instant::now(), 0);
        }
        if logged > MAX_LOGGED_BYTES {
            continue;
        }
        logged += 100 + if let Line::Whole(bytes) = &line { bytes.len() } else { 0 };
        match line {
            _ if logged > MAX_LOGGED_BYTES => {
                info!(server, "stderr: (too much to show for a second)")
            }
            Line::Whole(bytes) => {
                let text = String::from_utf8_lossy(bytes.trim_ascii_end());
                let redacted = services.secrets.redact(&text);
                info!(server, "stderr: {}", printable(redacted.as_deref().unwrap_or(&text)));
            }
            // Cut anywhere, it could end in part of a secret.
            Line::TooLong(_) => info!(server, "stderr: (a line too long to show)"),
            Line::Tail(_) => {}
        }
    }
}
