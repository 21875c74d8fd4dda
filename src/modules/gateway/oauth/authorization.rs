//! Getting a login: discovery, registration, and the exchange of the code.

use rmcp::transport::auth::{
    AuthorizationMetadata, AuthorizationRequest, AuthorizationSession, CredentialStore,
    InMemoryCredentialStore,
};

use super::callback::{Callback, query_member};
use super::login::{Failure, Login};
use super::store::{Stored, VERSION};
use crate::domain::ServerUrl;

const CLIENT_NAME: &str = "Keystile";

/// A login that waits for a person to agree in a browser.
pub struct Pending<'a> {
    /// The page to open.
    pub url: ServerUrl,
    login: &'a Login,
    callback: Callback,
    session: AuthorizationSession,
    memory: InMemoryCredentialStore,
    metadata: AuthorizationMetadata,
    registered_secret: Option<String>,
}

impl<'a> Pending<'a> {
    /// It registers afresh each time, since servers forget their clients.
    pub async fn begin(login: &'a Login) -> Result<Self, Failure> {
        let callback = Callback::open(login.redirect_uri.as_ref())
            .await
            .map_err(|it| format!("cannot listen for the browser: {it}"))?;
        let (mut manager, memory) = login.manager().await?;
        let metadata = manager.resolve_metadata().await?.metadata;
        manager.set_metadata(metadata.clone());
        let scopes = if login.scopes.is_empty() {
            manager.select_scopes(None, &[])
        } else {
            login.scopes.clone()
        };
        let (client_id, registered_secret) = match &login.client_id {
            Some(id) => (id.clone(), None),
            None => {
                let scopes = Vec::from_iter(scopes.iter().map(String::as_str));
                let client = manager.register_client(CLIENT_NAME, &callback.url, &scopes).await;
                let advice =
                    "if the server uses OAuth, register a client there and give `oauth.client_id`";
                client
                    .map(|it| (it.client_id, it.client_secret))
                    .map_err(|why| format!("{why}; {advice}"))?
            }
        };
        let mut request = AuthorizationRequest::new(&callback.url)
            .with_scopes(scopes)
            .with_preregistered_client(client_id);
        request.client_secret =
            registered_secret.clone().or_else(|| login.client_secret.as_deref().cloned());
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, why)| why)?;
        // A browser would hand any other scheme to some program.
        let url = session
            .auth_url
            .parse()
            .map_err(|why| format!("the server's page for logging in is refused: {why}"))?;
        Ok(Self { url, login, callback, session, memory, metadata, registered_secret })
    }

    /// A server could name another's page and its own endpoint, so the person is shown both.
    pub fn token_endpoint(&self) -> &str {
        &self.metadata.token_endpoint
    }

    /// Waits for the browser, or for `pasted` to give the URL at which the browser ended.
    pub async fn finish(self, pasted: impl Future<Output = String>) -> Result<(), Failure> {
        let asked = |name| query_member(self.url.as_str(), name).unwrap_or_default();
        let answer = tokio::select! {
            answer = self.callback.wait(asked("state")) => answer.ok_or("the browser gave no answer")?,
            answer = pasted => answer,
        };
        if query_member(&answer, "state") != Some(asked("state")) {
            return Err(
                "that is not the URL at which this login ended; paste all of the browser's address"
                    .into(),
            );
        }
        if let Some(error) = query_member(&answer, "error") {
            return Err(format!(
                "it was refused: {error} {}",
                query_member(&answer, "error_description").unwrap_or_default()
            )
            .into());
        }
        self.session.handle_callback_url(&answer).await?;
        let credentials = self.memory.load().await?.ok_or("no token came")?;
        let stored = Stored {
            version: VERSION,
            metadata: self.metadata,
            resource: asked("resource"),
            credentials,
            client_secret: self.registered_secret,
        };
        Ok(self.login.store.lock().await?.write(&stored).await?)
    }
}
