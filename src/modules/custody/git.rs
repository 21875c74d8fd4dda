//! The relay's repositories. The network module judges each request, and we sign it in.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use tokio_util::sync::CancellationToken;

use super::relay_client::RelayClient;
use super::state::Custody;
use super::tags::first_value;
use super::tools::{GET_ATTACHMENT, UPLOAD_FILE};
use crate::domain::git::{GIT, Repository};
use crate::domain::{ChannelId, Code, Refusal, Token, npub};
use crate::modules::network::{GitHost, GitProxy, Remote};
use crate::policy::{Attribute, Diagnostic, Effect, Role, Rule};
use crate::relay::Wanted;
use crate::server::{Host, RequestContext};
use crate::vault::{BUZZ, CHANNEL, OpenRepository, in_channel};

pub const ROUTE: &str = "/api/buzz/git/{*rest}";

pub fn proxy(custody: &Arc<Custody>, host: &mut Host<'_>) -> Result<GitProxy, Diagnostic> {
    let (settings, relay) = (&custody.relay.settings, &custody.relay.settings.relay);
    let remote = Remote {
        host: relay.host_port(),
        authority: relay.authority().into(),
        is_secure: relay.is_secure(),
        prefix: format!("{}/git", relay.base_path()),
        dial_address: settings.dial_address(),
        connector: settings.connector(),
    };
    GitProxy::new(BUZZ, remote, Arc::clone(custody) as _, host)
}

impl Custody {
    /// Returns how the URL of each of the relay's repositories begins.
    pub fn git_url(&self) -> String {
        format!("{}/git/", self.relay.settings.relay.http_base())
    }

    /// Whether the role has anything that is for the agent's shell.
    pub fn serves_shell(&self, role: &Role) -> bool {
        [GIT, UPLOAD_FILE, GET_ATTACHMENT].into_iter().any(|operation| role.grants(BUZZ, operation))
    }

    /// Returns the settings with which the relay's own URLs lead git to the sidecar at `url`.
    pub fn git_settings(&self, role: &Role, url: &str, token: &Token) -> Vec<(String, String)> {
        let ours = format!("{url}{}", ROUTE.trim_end_matches("{*rest}"));
        let all = [
            (format!("url.{ours}.insteadOf"), self.git_url()),
            (
                format!("http.{ours}.extraHeader"),
                format!("Authorization: Bearer {}", token.expose()),
            ),
            (format!("http.{ours}.proxy"), String::new()),
        ];
        if role.grants(BUZZ, GIT) { all.into() } else { Vec::new() }
    }

    /// Returns the name and the address that Buzz itself gives an agent's commits.
    pub fn git_identity(&self) -> [(String, String); 2] {
        let relay = self.relay.settings.relay.host_port();
        let host = if relay.is_loopback() { BUZZ } else { &relay.host };
        [
            ("user.name".into(), npub(&self.key)),
            ("user.email".into(), format!("{}@{host}", self.key)),
        ]
    }

    /// Anyone can announce a repository for any channel, so only the owner's or a member's word counts.
    async fn channel_of(
        &self,
        context: &RequestContext,
        repository: Repository,
    ) -> Result<ChannelId, Refusal> {
        let (role, abandoned) = (context.session().role(), CancellationToken::new());
        if role.candidates(&in_channel(GIT, None)).all(|rule| rule.condition(CHANNEL).is_none()) {
            return Ok(self.unbound);
        }
        let (relay, announcer) =
            (RelayClient::new(self, context, GIT, &abandoned), repository.owner);
        let announcement = relay.look_up(None, Wanted::Announcement(repository)).await?.pop();
        let announcement = announcement
            .ok_or(Refusal::new(Code::NotFound, "The relay has no such repository."))?;
        let named = first_value(&announcement, "buzz-channel").and_then(|it| it.parse().ok());
        let Some(channel) = named else { return Ok(self.unbound) };
        if Some(announcer) == self.vault.owner() || !relay.may_use(channel) {
            return Ok(channel);
        }
        if relay.member_keys(channel).await?.contains(&announcer) {
            return Ok(channel);
        }
        // Such a binding grants nothing, but must not take the repository out from under a `deny`.
        let mut denies = role.rules_for(BUZZ).filter(|it| {
            it.effect == Effect::Deny && it.operations.iter().any(|it| it.name == GIT)
        });
        let lists_it = |rule: &Rule| {
            rule.condition(CHANNEL)
                .and_then(|it| it.uuids(context.session().vars()))
                .is_some_and(|all| all.contains(&channel))
        };
        match denies.any(lists_it) {
            true => Err(context.refuse(
                BUZZ,
                GIT,
                Refusal::new(
                    Code::Denied,
                    "A `deny` names this repository's channel, whose member did not announce it.",
                ),
            )),
            false => Ok(self.unbound),
        }
    }
}

fn repository(path: &str) -> Result<Repository, Refusal> {
    let message = "A repository's path is OWNER_HEX/NAME, with the owner's key in lower case.";
    Repository::parse(path).ok_or(Refusal::new(Code::NotFound, message))
}

impl GitHost for Custody {
    fn describe<'a>(
        &'a self,
        context: &'a RequestContext,
        repo: &'a str,
    ) -> BoxFuture<'a, Result<(&'static str, Attribute<'static>), Refusal>> {
        Box::pin(async {
            Ok((CHANNEL, Attribute::Uuid(Some(self.channel_of(context, repository(repo)?).await?))))
        })
    }

    fn sign_in(
        &self,
        context: &RequestContext,
        (repo, operation): (&str, &'static str),
        described: &Attribute<'_>,
    ) -> Result<HeaderMap, Refusal> {
        let channel =
            if let Attribute::Uuid(Some(channel)) = described { *channel } else { self.unbound };
        let permit = context.authorize(OpenRepository {
            repository: repository(repo)?,
            operation,
            channel,
        })?;
        let more = self.relay.settings.headers();
        let mut headers = more.map_err(|why| {
            Refusal::new(Code::RelayUnavailable, format!("Tell your operator: {why}."))
        })?;
        headers.extend(self.vault.sign_repository(permit)?);
        Ok(headers)
    }

    fn failure(&self, status: StatusCode) -> Refusal {
        let (code, why) = match status.as_u16() {
            401 => (
                Code::UpstreamFailed,
                "does not take our credential. The operator must check the clock, and that `relay` is its own URL",
            ),
            403 => (
                Code::Denied,
                "does not let this key use the repository. The operator must check `auth_tag`, and the agent's channels",
            ),
            404 => (Code::NotFound, "has no such repository"),
            409 => (Code::Conflict, "took another push first. Fetch, and push again"),
            413 => (Code::TooLarge, "takes no push that is so large"),
            429 | 503 => (Code::Overloaded, "is busy. Try again later"),
            _ => (Code::UpstreamFailed, "failed. A push may have landed"),
        };
        Refusal::new(code, format!("The relay {why}."))
    }
}
