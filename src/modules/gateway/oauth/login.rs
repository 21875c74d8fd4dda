//! A server's `oauth`, and keeping its token fresh.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderValue, header::AUTHORIZATION};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
};
use schemars::JsonSchema;
use secrecy::zeroize::Zeroizing;
use serde::{Deserialize, de::IgnoredAny};
use sha2::{Digest, Sha256};
use tokio_util::task::TaskTracker;
use toml::Spanned;
use tracing::{info, warn};

use super::http::Http;
use super::store::{Store, Stored};
use crate::domain::{Code, Refusal, ServerUrl, text::printable};
use crate::policy::{Diagnostic, SecretSource, Table, schema};
use crate::protocol::tls::Trust;
use crate::server::Given;

pub type Failure = Box<dyn Error + Send + Sync>;

/// The private folder in which logins are kept, if there is one.
#[derive(Clone)]
pub struct LoginFolder(pub Option<PathBuf>);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "true, or a table")]
pub struct OAuth {
    /// The id of a client that you have registered. Without it, Keystile registers one.
    #[schemars(with = "Option<schema::Given>")]
    client_id: Option<IgnoredAny>,
    #[schemars(with = "Option<SecretSource>")]
    client_secret: Option<IgnoredAny>,
    /// Without them, those that the server names.
    scopes: Vec<String>,
    /// The URL on loopback that your client was registered with.
    #[schemars(with = "Option<String>")]
    redirect_uri: Option<Spanned<String>>,
}

pub struct Login {
    name: String,
    pub(super) client_id: Option<String>,
    pub(super) client_secret: Option<Zeroizing<String>>,
    pub(super) scopes: Vec<String>,
    pub(super) redirect_uri: Option<ServerUrl>,
    pub(super) http: Arc<Http>,
    pub(super) store: Store,
    refreshes: TaskTracker,
}

impl Login {
    /// Returns `None` for `oauth = false`.
    pub fn read(
        table: Table<'_>,
        (name, url): (&str, &ServerUrl),
        trust: &Trust,
        values: &mut Given<'_, '_>,
    ) -> Result<Option<Self>, Diagnostic> {
        let OAuth { scopes, redirect_uri, .. } = match table.clone().decode::<bool>() {
            Ok(false) => return Ok(None),
            Ok(true) => OAuth::default(),
            Err(_) => table.clone().decode()?,
        };
        if values.has_header(&AUTHORIZATION) {
            return Err(
                table.error("give only one of `oauth`, `bearer` and an `authorization` header")
            );
        }
        if let Some(secret) = table.get("client_secret") {
            table
                .get("client_id")
                .ok_or_else(|| secret.error("a `client_secret` needs its `client_id`"))?;
            secret.decode::<SecretSource>()?;
        }
        let [client_id, client_secret] = ["client_id", "client_secret"]
            .map(|key| table.get(key).map_or(Ok(None), |it| values.read(it)));
        let client_id = client_id?.map(|id| id.to_string());
        let on_loopback = |text: Spanned<String>| {
            let url = text.get_ref().parse().ok().filter(|url: &ServerUrl| !url.is_secure());
            url.ok_or_else(|| {
                Diagnostic::at(
                    &text,
                    r#"expected a URL on loopback, such as "http://localhost:8765/callback""#,
                )
            })
        };
        let folder = values.host.handles.get().and_then(|LoginFolder(folder)| folder.as_ref());
        let folder = folder.ok_or_else(|| {
            table.error("there is no folder to keep a login in").help("set `state`, or HOME")
        })?;
        // A login is for one URL, so no edit of the policy sends its token to another.
        let digest = Sha256::digest(format!("{:?}", (url.as_str(), &client_id)));
        let path = folder.join(format!("{name}-{}.json", hex::encode(digest.split_at(8).0)));
        let store = Store { path, secrets: Arc::clone(&values.host.secrets) };
        // A fault in the file shows when the server is used, and must not stop `login` from mending it.
        let _ = store.read_blocking();
        values.secrets.push(store.source());
        let http =
            Http { server: url.clone(), trust: trust.clone(), dialer: values.host.dialer.clone() };
        Ok(Some(Self {
            name: name.to_owned(),
            client_id,
            client_secret: client_secret?,
            scopes,
            redirect_uri: redirect_uri.map(on_loopback).transpose()?,
            http: http.into(),
            store,
            refreshes: TaskTracker::new(),
        }))
    }

    /// Returns the value of `Authorization`, or `None` if there is no login. The file is read each time,
    /// since another process may have changed it. `refused` is a value that the server has just refused.
    pub async fn bearer(
        self: &Arc<Self>,
        refused: Option<HeaderValue>,
    ) -> Result<Option<HeaderValue>, Refusal> {
        let Some(stored) = self.store.read().await.map_err(|it| self.failed(&it))? else {
            return Ok(None);
        };
        let bearer = bearer_of(&stored);
        if (bearer != refused && !stored.is_expiring()) || stored.token("refresh_token").is_none() {
            return Ok(bearer);
        }
        // It has its own task, since a refresh that was cut short would lose the login.
        let (own, stale) = (Arc::clone(self), bearer.clone());
        let refreshed = self.refreshes.spawn(async move { own.refresh(stale).await }).await;
        match refreshed.map_err(Failure::from).flatten().map_err(|it| self.failed(&it)) {
            Err(_) if bearer != refused => Ok(bearer),
            outcome => outcome,
        }
    }

    async fn refresh(&self, stale: Option<HeaderValue>) -> Result<Option<HeaderValue>, Failure> {
        let locked = self.store.lock().await?;
        let Some(stored) = self.store.read().await? else { return Ok(None) };
        if bearer_of(&stored) != stale {
            return Ok(bearer_of(&stored));
        }
        // `rmcp` names the resource as the server's URL, unless discovery has told it another spelling.
        let (mut manager, memory) = self.manager().await?;
        if stored.resource != self.http.server.as_str() {
            manager.resolve_metadata().await?;
        }
        manager.set_metadata(stored.metadata.clone());
        let mut client =
            OAuthClientConfig::new(&stored.credentials.client_id, self.http.server.as_str());
        client.client_secret =
            stored.client_secret.clone().or_else(|| self.client_secret.as_deref().cloned());
        manager.configure_client(client)?;
        memory.save(stored.credentials.clone()).await?;
        if let Err(error) = manager.refresh_token().await {
            let (AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) = error
            else {
                return Err(error.into());
            };
            warn!(server = self.name, "its login has ended; run `keystile login {}`", self.name);
            return Ok(locked.remove().map(|_| None)?);
        }
        locked
            .write(&Stored { credentials: memory.load().await?.ok_or("no token came")?, ..stored })
            .await?;
        info!(server = self.name, "refreshed its token");
        Ok(self.store.read().await?.as_ref().and_then(bearer_of))
    }

    /// Also returns the store in which the manager leaves what it gets.
    pub(super) async fn manager(
        &self,
    ) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
        let mut manager = AuthorizationManager::new_with_oauth_http_client(
            self.http.server.as_str(),
            self.http.clone(),
        )
        .await?;
        let memory = InMemoryCredentialStore::new();
        manager.set_credential_store(memory.clone());
        Ok((manager, memory))
    }

    /// The cause may quote the authorization server, so only the log has it.
    fn failed(&self, cause: &dyn std::fmt::Display) -> Refusal {
        let (name, cause) = (&self.name, cause.to_string());
        warn!(
            server = name,
            "its login cannot be used: {}",
            printable(&self.store.secrets.redact(&cause).unwrap_or(cause))
        );
        let message = format!(
            "The server's login could not be read or refreshed, so it did nothing. If this lasts, ask your operator to run `keystile login {name}`."
        );
        Refusal::new(Code::UpstreamFailed, message)
    }

    /// Waits for the refreshes that are under way.
    pub async fn finish(&self) {
        self.refreshes.close();
        self.refreshes.wait().await;
    }

    /// Returns whether there was a login.
    pub async fn forget(&self) -> std::io::Result<bool> {
        self.store.lock().await?.remove()
    }
}

fn bearer_of(stored: &Stored) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(&Zeroizing::new(format!(
        "Bearer {}",
        *stored.token("access_token")?
    )))
    .ok()?;
    value.set_sensitive(true);
    Some(value)
}
