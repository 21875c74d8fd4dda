//! `[apis.NAME]`.

use std::{collections::BTreeMap, sync::Arc};

use http::header::AUTHORIZATION;
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use toml::Spanned;

use super::git_host::GitHost;
use crate::domain::{HostPort, Period, ServerUrl};
use crate::engine::{SESSION_TARGET, Verifier};
use crate::modules::network::{host, path, rules::NETWORK};
use crate::policy::{Diagnostic, Fingerprint, SecretSource, Table, check_name, schema};
use crate::protocol::http::{Client, Connector};
use crate::server::{Given, GivenHeaders, Host};
use crate::vault::{ACTIVITY, BUZZ};

const RESERVED_NAMES: [&str; 6] = [BUZZ, ACTIVITY, NETWORK, SESSION_TARGET, ".", ".."];

/// Where an API is.
pub struct Remote {
    pub host: HostPort,
    /// The value of the `Host` header.
    pub authority: String,
    pub is_secure: bool,
    /// The URL's path, with no slash at its end. Nothing outside it is sent.
    pub prefix: String,
    pub dial_address: HostPort,
    pub connector: Connector,
}

pub struct Api {
    pub name: String,
    /// It changes with its table, if it has one.
    pub fingerprint: Option<Fingerprint>,
    pub remote: Remote,
    /// With it, this is a host of git alone, whose credentials another module makes.
    pub(super) git_host: Option<Arc<dyn GitHost>>,
    /// Its credential is among them.
    pub(super) headers: GivenHeaders,
    pub(super) timeout: Period,
    pub(super) client: Client,
    pub(super) verifier: Verifier,
    /// It names a credential, and that is optional and absent.
    pub lacks_credential: bool,
    pub placeholder: Option<String>,
    /// The variables that its secrets were read from.
    pub secret_variables: Vec<String>,
    pub base_url_env: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Api", transform = schema::allow_references)]
#[expect(dead_code, reason = "some keys are only named here")]
pub struct Spec {
    /// https, or http on loopback.
    #[schemars(with = "String")]
    url: Spanned<String>,
    /// Dials this instead, under the name in `url`.
    connect_to: Option<HostPort>,
    /// How long the API may be silent.
    timeout: Option<Period>,
    /// The agent's variable for a text that takes the credential's place.
    #[schemars(with = "Option<String>")]
    placeholder: Option<Spanned<String>>,
    /// The agent's variable for this API's URL at the sidecar.
    #[schemars(with = "Option<String>")]
    base_url_env: Option<Spanned<String>>,
    // The rest are read on their own. Named here for the schema, and for suggestions.
    /// Its credential, in a file or a variable.
    #[schemars(with = "Option<SecretSource>")]
    bearer: Option<IgnoredAny>,
    /// Its credential, as a user and a password.
    #[schemars(with = "Option<Basic>")]
    basic: Option<IgnoredAny>,
    /// Headers that each request gets, such as a key.
    #[schemars(with = "Option<BTreeMap<String, schema::Given>>")]
    headers: Option<IgnoredAny>,
    /// A file of further certificates to trust for it.
    #[schemars(with = "Option<String>")]
    ca: Option<IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[expect(dead_code, reason = "its keys are read on their own")]
struct Basic {
    #[schemars(with = "schema::Given")]
    user: IgnoredAny,
    #[schemars(with = "SecretSource")]
    password: IgnoredAny,
}

impl Api {
    /// Returns one with no credential.
    pub(super) fn bare(name: String, remote: Remote, verifier: Verifier) -> Self {
        let (git_host, headers, lacks_credential, placeholder, secret_variables, base_url_env) =
            Default::default();
        let (timeout, client) = (Period::seconds(600), Client::streaming(remote.connector.clone()));
        Self {
            name,
            fingerprint: None,
            remote,
            git_host,
            headers,
            timeout,
            client,
            verifier,
            lacks_credential,
            placeholder,
            secret_variables,
            base_url_env,
        }
    }

    pub fn read(
        name: Spanned<String>,
        mut table: Table<'_>,
        host: &mut Host<'_>,
    ) -> Result<Self, Diagnostic> {
        check_name(&name)?;
        if RESERVED_NAMES.contains(&name.get_ref().as_str()) {
            return Err(Diagnostic::at(&name, "this name is reserved; choose another"));
        }
        let (fingerprint, trust) = (Some(table.fingerprint()), table.take_trust()?);
        let [bearer, basic, headers] = ["bearer", "basic", "headers"].map(|key| table.take(key));
        let spec: Spec = table.with_references()?.decode()?;
        let (url, server, prefix) = Self::read_url(&spec.url)?;
        let dial_address = spec.connect_to.clone().unwrap_or_else(|| server.clone());
        if !url.is_secure() && !dial_address.is_loopback() {
            return Err(Diagnostic::at(
                &spec.url,
                "with http, `connect_to` must be loopback too; use https",
            ));
        }
        let names_credential = bearer.is_some() || basic.is_some() || headers.is_some();
        let mut given = Given::new(host);
        let is_ours = |name: &str| ["accept-encoding", "upgrade", "expect", "te"].contains(&name);
        given.add_headers(bearer, headers, is_ours)?;
        if let Some(basic) = basic {
            let taken =
                basic.error("give only one of `bearer`, `basic` and an `authorization` header");
            (!given.has_header(&AUTHORIZATION)).then_some(()).ok_or(taken)?;
            basic.clone().decode::<Basic>()?;
            let both = basic.get("user").zip(basic.get("password"));
            both.map_or(Ok(()), |(user, password)| given.add_basic(user, password))?;
        }
        let headers = given.take_headers();
        let secret_variables =
            given.secrets.iter().filter_map(SecretSource::variable).map(Into::into).collect();
        let (tls, dialer) = (url.is_secure().then_some(trust), host.dialer.clone());
        let connector =
            Connector::Remote { server: server.clone(), tls, connect_to: spec.connect_to, dialer };
        let (authority, is_secure) = (url.authority().into(), url.is_secure());
        let remote = Remote { host: server, authority, is_secure, prefix, dial_address, connector };
        let bare = Self::bare(name.into_inner(), remote, host.verifier);
        Ok(Self {
            fingerprint,
            lacks_credential: names_credential && headers.get().is_empty(),
            headers,
            timeout: spec.timeout.unwrap_or(bare.timeout),
            placeholder: spec.placeholder.map(read_variable).transpose()?,
            secret_variables,
            base_url_env: spec.base_url_env.map(read_variable).transpose()?,
            ..bare
        })
    }

    /// Returns the URL, its host and its prefix.
    pub fn read_url(text: &Spanned<String>) -> Result<(ServerUrl, HostPort, String), Diagnostic> {
        let at = |why: &str| Diagnostic::at(text, why);
        let url: ServerUrl = text.get_ref().parse().map_err(at)?;
        let host = host::parse(&url.host_port().to_string(), None)
            .ok_or_else(|| at("this is not a host's name"))?;
        let prefix =
            path::canonical(url.path_and_query()).map_err(at)?.trim_end_matches('/').to_owned();
        Ok((url, host, prefix))
    }

    pub fn covers(&self, path: &str) -> bool {
        path.strip_prefix(&self.remote.prefix)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

fn read_variable(name: Spanned<String>) -> Result<String, Diagnostic> {
    let text = name.get_ref();
    let is_plain =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match is_plain && text.len() <= 64 && !text.starts_with("KEYSTILE_") {
        true => Ok(name.into_inner()),
        false => Err(Diagnostic::at(
            &name,
            "give a variable's name, such as GH_TOKEN, that is not one of Keystile's own",
        )),
    }
}
