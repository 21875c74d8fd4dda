//! One login's file. Several sidecars may share it, so whoever changes it holds a lock.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rmcp::transport::auth::{AuthorizationMetadata, StoredCredentials};
use secrecy::zeroize::Zeroizing;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::os::{self, files};
use crate::policy::SecretSource;
use crate::server::Secrets;

pub const VERSION: u32 = 1;
const MAX_BYTES: usize = 4 << 20;
/// This is longer than another sidecar's refresh can take.
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);
const REFRESH_AHEAD_SECONDS: u64 = 30;

#[derive(Deserialize, Serialize)]
pub struct Stored {
    pub version: u32,
    /// A refresh goes where the login came from, whatever the server says later.
    pub metadata: AuthorizationMetadata,
    pub resource: String,
    pub credentials: StoredCredentials,
    /// The secret that registration gave us, if it gave one.
    pub client_secret: Option<String>,
}

impl Stored {
    fn member(&self, name: &str) -> Option<Value> {
        json!(self.credentials.token_response).get_mut(name).map(Value::take)
    }

    pub fn token(&self, name: &str) -> Option<Zeroizing<String>> {
        Some(self.member(name)?.as_str()?.to_owned().into())
    }

    pub fn is_expiring(&self) -> bool {
        let life = self
            .member("expires_in")
            .and_then(|it| it.as_u64())
            .zip(self.credentials.token_received_at);
        life.is_some_and(|(seconds, since)| {
            os::now().unix_seconds()
                >= since.saturating_add(seconds - REFRESH_AHEAD_SECONDS.min(seconds / 2))
        })
    }
}

#[derive(Clone)]
pub struct Store {
    pub path: PathBuf,
    pub secrets: Arc<Secrets>,
}

impl Store {
    pub fn source(&self) -> SecretSource {
        SecretSource::in_file(self.path.clone())
    }

    /// Whatever it returns is redacted from then on.
    pub fn read_blocking(&self) -> io::Result<Option<Stored>> {
        let text = match files::read_text(&self.path, MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let stored = serde_json::from_str(&text).ok().filter(|it: &Stored| it.version == VERSION);
        let stored = stored
            .ok_or_else(|| io::Error::other("it is damaged, or a later Keystile wrote it"))?;
        let tokens = ["access_token", "refresh_token", "id_token"]
            .into_iter()
            .filter_map(|name| stored.token(name));
        tokens
            .chain(stored.client_secret.clone().map(Into::into))
            .for_each(|it| self.secrets.register(self.source(), &it));
        Ok(Some(stored))
    }

    pub async fn read(&self) -> io::Result<Option<Stored>> {
        let own = self.clone();
        tokio::task::spawn_blocking(move || own.read_blocking()).await?
    }

    pub async fn lock(&self) -> io::Result<Locked<'_>> {
        let file = files::open_private(&self.path.with_extension("lock"))?;
        let wait = async {
            loop {
                match file.try_lock() {
                    Err(TryLockError::WouldBlock) => sleep(LOCK_INTERVAL).await,
                    done => return done,
                }
            }
        };
        timeout(LOCK_TIMEOUT, wait).await??;
        Ok(Locked { store: self, _lock: file })
    }
}

pub struct Locked<'a> {
    store: &'a Store,
    _lock: File,
}

impl Locked<'_> {
    /// A refresh token works once, so its successor must outlast a power cut.
    pub async fn write(&self, stored: &Stored) -> io::Result<()> {
        let (text, path) =
            (Zeroizing::new(serde_json::to_string(stored)?), self.store.path.clone());
        let write = move || {
            let new = path.with_extension("new");
            let mut file = files::open_private(&new)?;
            file.set_len(0)
                .and_then(|()| file.write_all(text.as_bytes()))
                .and_then(|()| file.sync_all())?;
            files::rename_durably(&new, &path)
        };
        tokio::task::spawn_blocking(write).await?
    }

    /// Returns whether there was a login.
    pub fn remove(&self) -> io::Result<bool> {
        match fs::remove_file(&self.store.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }
}
