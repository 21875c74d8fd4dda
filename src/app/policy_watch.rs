//! Noticing that the policy's file has changed. Reading it by name sees every way of replacing it,
//! such as the swap of a link by which Kubernetes updates a ConfigMap.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::policy::Source;

const INTERVAL: Duration = Duration::from_millis(500);
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The text, or why there is none.
type Reading = Result<String, String>;

pub struct PolicyWatch {
    path: PathBuf,
    known: Reading,
}

impl PolicyWatch {
    pub fn new(loaded: &Source) -> Self {
        Self { path: loaded.path().to_owned(), known: Ok(loaded.text().to_owned()) }
    }

    /// It must read the same twice, since half of a policy could be valid and lack a `deny`.
    pub async fn changed(&mut self) -> Result<Source, String> {
        let mut previous = None;
        loop {
            sleep(INTERVAL).await;
            let source = read_policy(&self.path).await;
            let reading =
                source.as_ref().map(|source| source.text().to_owned()).map_err(String::clone);
            if reading != self.known && previous.as_ref() == Some(&reading) {
                self.known = reading;
                return source;
            }
            previous = Some(reading);
        }
    }
}

/// Reads on another thread, since the file may be on a slow disk, or be a FIFO.
pub async fn read_policy(path: &Path) -> Result<Source, String> {
    let path = path.to_owned();
    let read = timeout(READ_TIMEOUT, spawn_blocking(move || Source::read(&path))).await;
    read.ok().and_then(Result::ok).unwrap_or(Err("error: reading the policy did not end".into()))
}
