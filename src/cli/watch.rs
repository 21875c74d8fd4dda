//! `keystile watch`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tokio::time::interval;

use crate::app::{WatchEvent, Watcher};
use crate::domain::RelayUrl;
use crate::modules::activity::view::View;
use crate::os::console::{Failure, Result, note, say};
use crate::os::{self, Hardened, signals::Signals};
use crate::policy::SecretSource;

#[derive(clap::Args)]
pub struct Options {
    /// The file that holds the owner's key. The default is the policy's [identity]
    #[arg(long, value_name = "PATH")]
    key_file: Option<PathBuf>,
    /// The variable that holds the owner's key
    #[arg(long, value_name = "NAME", conflicts_with = "key_file")]
    key_env: Option<String>,
    /// The relay. The default is the policy's [buzz]
    #[arg(long, value_name = "URL")]
    relay: Option<RelayUrl>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub async fn watch(policy: &Path, options: Options, hardened: &Hardened) -> Result {
    let in_file = options.key_file.map(SecretSource::in_file);
    let key = in_file.or(options.key_env.map(SecretSource::in_variable));
    let mut watcher =
        Watcher::start(policy, key, options.relay, hardened).map_err(Failure::Report)?;
    let mut signals = Signals::for_daemon()?;
    let (mut view, mut ticks) = (View::default(), interval(Duration::from_secs(1)));
    if !options.json {
        say(View::HEADING)?;
    }
    loop {
        let lines = tokio::select! {
            _ = signals.next_request() => return Ok(()),
            _ = ticks.tick() => view.handle_tick(os::now()),
            event = watcher.next() => match event {
                WatchEvent::Frame(agent, frame) => view.handle_frame(agent, &frame, os::now()),
                WatchEvent::Subscribed => {
                    note("watching; frames are not stored, so only new ones appear");
                    continue;
                }
                WatchEvent::Refused(why) => return Err(format!("the relay refused: {why}").into()),
            },
        };
        for line in lines {
            if options.json { say(json!(line)) } else { say(line) }?;
        }
    }
}
