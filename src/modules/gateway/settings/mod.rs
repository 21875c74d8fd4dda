//! `[servers.NAME]`.

mod endpoint;
mod values;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use sha2::Digest;
use toml::Spanned;

pub use endpoint::{Endpoint, Launch, Remote};

use super::profile::{Preset, Profile};
use super::{InputKind, InputKinds, oauth::Login, oauth::OAuth};
use crate::domain::{ByteSize, Count, Period};
use crate::engine::SESSION_TARGET;
use crate::policy::schema::{self, Given};
use crate::policy::{Diagnostic, Fingerprint, SecretSource, Table, check_name};
use crate::protocol::JsonBuf;
use crate::server::{self, Host, Redactor};
use crate::vault::{ACTIVITY, BUZZ};

pub const SERVERS: &str = "servers";

pub const RESERVED_NAMES: [&str; 5] = [BUZZ, ACTIVITY, SESSION_TARGET, ".", ".."];

pub struct Settings {
    pub name: String,
    pub endpoint: Endpoint,
    /// The policy's folder.
    pub folder: PathBuf,
    pub is_shared: bool,
    pub timeout: Period,
    /// Progress renews `timeout`, up to this.
    pub max_timeout: Period,
    pub start_timeout: Period,
    pub idle_limit: Period,
    pub max_instances: usize,
    pub max_request: usize,
    pub max_response: usize,
    pub max_uri: usize,
    pub max_depth: usize,
    /// The files to pin, if it is pinned.
    pub pin: Option<Spanned<Vec<String>>>,
    pub profile: Option<Arc<dyn Profile>>,
    /// It knows only its own secrets. A lock is written, and compared, without them.
    pub redactor: Redactor,
    /// Where the secrets that it is given are kept.
    pub secrets: Vec<SecretSource>,
    pub may_ask: InputKinds,
    /// What an allowed tool embeds or links needs no rule of its own.
    pub passes_embedded: bool,
    /// The key `command` or `url`, and its value as the policy has it.
    pub written: Option<(&'static str, JsonBuf)>,
    /// It changes with the server's table.
    pub fingerprint: Fingerprint,
    /// It changes with what the table's references lead to.
    pub values: (Fingerprint, [u8; 32]),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Server", transform = schema::allow_references)]
#[expect(dead_code, reason = "some keys are only named here")]
pub struct Spec {
    /// One for each session, or one for all.
    instance: Option<Sharing>,
    #[schemars(with = "Option<Stderr>")]
    stderr: Option<Spanned<Stderr>>,
    timeout: Option<Period>,
    /// Progress renews `timeout`, up to this.
    #[schemars(with = "Option<Period>")]
    max_timeout: Option<Spanned<Period>>,
    start_timeout: Option<Period>,
    /// An instance that is unused for this long is ended.
    idle_limit: Option<Period>,
    max_instances: Option<Count>,
    max_request: Option<ByteSize>,
    max_response: Option<ByteSize>,
    max_uri: Option<ByteSize>,
    /// What it may ask of the client that calls it.
    #[schemars(with = "Option<Vec<InputKind>>")]
    may_ask: Option<Spanned<Vec<InputKind>>>,
    /// Whether what a tool embeds or links needs a rule of its own.
    embedded_resources: Option<Embedded>,
    // The rest are read on their own. Named here for the schema, and for suggestions.
    /// A program and its arguments. There is no shell.
    #[schemars(with = "Option<Vec<Given>>")]
    command: Option<IgnoredAny>,
    /// The child's working directory. "{cwd}" is Keystile's own.
    #[schemars(with = "Option<String>")]
    cwd: Option<IgnoredAny>,
    /// The child's variables.
    #[schemars(with = "Option<BTreeMap<String, Given>>")]
    env: Option<IgnoredAny>,
    /// The only hosts that the child may reach. An empty list gives it no network.
    #[schemars(with = "Option<Vec<String>>")]
    hosts: Option<IgnoredAny>,
    /// Paths in `agent.hide` that the child may see.
    #[schemars(with = "Option<Vec<String>>")]
    reveal: Option<IgnoredAny>,
    /// A remote server: https, or http on loopback.
    #[schemars(with = "Option<Given>")]
    url: Option<IgnoredAny>,
    /// Its credential, in a file or a variable.
    #[schemars(with = "Option<Given>")]
    bearer: Option<IgnoredAny>,
    /// Its credential comes from `keystile login`.
    #[schemars(with = "Option<schema::Either<bool, OAuth>>")]
    oauth: Option<IgnoredAny>,
    /// More headers for it.
    #[schemars(with = "Option<BTreeMap<String, Given>>")]
    headers: Option<IgnoredAny>,
    /// A file of further certificates to trust for it.
    #[schemars(with = "Option<String>")]
    ca: Option<IgnoredAny>,
    /// Holds it to keystile.lock.
    #[schemars(with = "Option<Pin>")]
    pin: Option<IgnoredAny>,
    /// What kind of server it is, such as "lba-actor".
    #[schemars(with = "Option<String>")]
    profile: Option<IgnoredAny>,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Sharing {
    Session,
    Shared,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Stderr {
    Discard,
    Log,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Embedded {
    Check,
    Pass,
}

impl Settings {
    /// Returns whether it is a profiled server itself, whose pin has a revision.
    pub fn is_profiled_child(&self) -> bool {
        self.profile.is_some() && matches!(self.endpoint, Endpoint::Child(_))
    }

    pub fn login(&self) -> Option<&Arc<Login>> {
        if let Endpoint::Remote(remote) = &self.endpoint { remote.login.as_ref() } else { None }
    }

    pub fn pin_command(&self) -> String {
        let revision = if self.is_profiled_child() { " --revision SHA" } else { "" };
        format!("keystile pin {}{revision}", self.name)
    }

    /// Returns how to accept a change. A reload does not read a profiled server's pin again.
    pub(super) fn pin_remedy(&self) -> String {
        let then = if self.profile.is_some() { "restart" } else { "reload" };
        format!("run `{}` and {then}", self.pin_command())
    }

    /// Returns the limit for all but a read. With a profile, `max_response` is sized for frames.
    pub(super) fn max_small_answer(&self) -> usize {
        self.max_response.min(if self.profile.is_some() { 1 << 20 } else { usize::MAX })
    }

    pub fn read(
        name: Spanned<String>,
        mut table: Table<'_>,
        preset: Option<Preset>,
        host: &mut Host<'_>,
    ) -> Result<Self, Diagnostic> {
        check_name(&name)?;
        let at_name = |message| Diagnostic::at(&name, message);
        if RESERVED_NAMES.contains(&name.get_ref().as_str()) {
            return Err(at_name("this name is reserved; choose another"));
        }
        let (folder, fingerprint) = (table.source().folder().to_owned(), table.fingerprint());
        let (ca, trust) = (table.get("ca"), table.take_trust()?);
        let as_json = |key| {
            Some((key, JsonBuf::encode(&table.get(key)?.decode::<serde_json::Value>().ok()?)))
        };
        let written = ["command", "url"].into_iter().find_map(as_json);
        let [command, env, hosts, cwd, reveal, url, bearer, headers, oauth, pin] = [
            "command", "env", "hosts", "cwd", "reveal", "url", "bearer", "headers", "oauth", "pin",
        ]
        .map(|key| table.take(key));
        preset.iter().flat_map(|preset| preset.keys).for_each(|key| _ = table.take(key));
        let table = table.with_references()?;
        let (resolved, spec) = (table.fingerprint(), table.decode::<Spec>()?);
        if let Some(kinds) = spec.may_ask.as_ref().filter(|_| preset.is_some()) {
            return Err(Diagnostic::at(kinds, "a server with a profile may ask for nothing"));
        }
        let pin = pin.map(read_pin).transpose()?.flatten();
        let limits = host.limits;
        let mut values = server::Given::new(host);
        let stderr = spec.stderr.filter(|to| *to.get_ref() == Stderr::Log).map(|to| to.span());
        let files = pin.as_ref().filter(|files| !files.get_ref().is_empty()).map(Spanned::span);
        let for_a_child = env
            .as_ref()
            .or(hosts.as_ref())
            .or(cwd.as_ref())
            .or(reveal.as_ref())
            .map(Table::span)
            .or(stderr.clone())
            .or(files);
        let for_a_url = bearer
            .as_ref()
            .or(headers.as_ref())
            .or(oauth.as_ref())
            .or(ca.as_ref())
            .map(Table::span);
        let link = preset.as_ref().and_then(|preset| preset.link.clone());
        let is_linked = link.is_some();
        let endpoint = match (command, url, &preset) {
            (Some(_), None, Some(_)) if stderr.is_some() => {
                let message = "this server's messages hold paths, so they are never logged";
                return Err(Diagnostic::new(stderr, message));
            }
            (Some(command), None, _) if !is_linked => {
                only_with("url", for_a_url)?;
                let mut launch = values::launch(
                    &mut values,
                    command,
                    [env, hosts, cwd, reveal],
                    stderr.is_some(),
                )?;
                let given = preset.iter().flat_map(|preset| preset.environment.clone());
                launch.environment.extend(given.map(|(name, value)| (name, value.into())));
                Endpoint::Child(launch.into())
            }
            (None, Some(url), None) => {
                only_with("command", for_a_child)?;
                Endpoint::Remote(
                    values::remote(
                        &mut values,
                        (name.get_ref(), url),
                        [bearer, headers, oauth],
                        trust,
                    )?
                    .into(),
                )
            }
            (None, None, _) if let Some(link) = link => {
                only_with("command", for_a_child).and(only_with("url", for_a_url))?;
                Endpoint::Linked(link)
            }
            (.., Some(_)) => return Err(at_name("this profile needs either `command` or `guest`")),
            _ => return Err(at_name("a server needs either `command` or `url`")),
        };
        let defaults = preset.as_ref().map(|it| (it.timeout, it.max_response, it.max_uri));
        let (timeout, max_response, max_uri) =
            defaults.unwrap_or((Period::seconds(30), 16 << 20, 4096));
        let timeout = spec.timeout.unwrap_or(timeout);
        if let Some(short) = spec.max_timeout.as_ref().filter(|it| it.get_ref().0 < timeout.0) {
            return Err(Diagnostic::at(
                short,
                format!("this is less than `timeout`, which is {timeout}"),
            ));
        }
        // Dialling again would hide that a link had broken meanwhile.
        let idle_limit = Period::seconds(if is_linked { u32::MAX.into() } else { 30 * 60 });
        Ok(Self {
            name: name.into_inner(),
            endpoint,
            folder,
            is_shared: spec.instance.map_or(is_linked, |instance| instance == Sharing::Shared),
            timeout,
            max_timeout: spec.max_timeout.map_or(timeout, Spanned::into_inner),
            start_timeout: spec.start_timeout.unwrap_or(Period::seconds(30)),
            idle_limit: spec.idle_limit.unwrap_or(idle_limit),
            max_instances: spec.max_instances.map_or(32, Count::get),
            max_request: spec.max_request.unwrap_or(limits.max_request).0,
            max_response: spec.max_response.map_or(max_response, |size| size.0),
            max_uri: spec.max_uri.map_or(max_uri, |size| size.0),
            max_depth: limits.max_depth.get(),
            pin,
            profile: preset.map(|preset| preset.profile),
            redactor: values.redactor,
            secrets: values.secrets,
            may_ask: spec.may_ask.into_iter().flat_map(Spanned::into_inner).collect(),
            passes_embedded: spec.embedded_resources == Some(Embedded::Pass),
            written,
            fingerprint,
            values: (resolved, values.digest.finalize().into()),
        })
    }
}

fn only_with(key: &str, misplaced: Option<Range<usize>>) -> Result<(), Diagnostic> {
    let error = |span| Diagnostic::new(Some(span), format!("this is for a server with a `{key}`"));
    misplaced.map(error).map_or(Ok(()), Err)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listed {
    files: Vec<String>,
}

type Pin = schema::Either<bool, Listed>;

fn read_pin(table: Table<'_>) -> Result<Option<Spanned<Vec<String>>>, Diagnostic> {
    let span = table.span();
    let help = |error: Diagnostic| error.help(r#"write true, or { files = ["PATH"] }"#);
    let files = match table.is_table() {
        true => Some(table.decode::<Listed>()?.files),
        false => table.decode::<bool>().map_err(help)?.then(Vec::new),
    };
    Ok(files.map(|files| Spanned::new(span, files)))
}
