//! Writing one imported server as a table of the policy, with its literal secrets moved to files.

use std::collections::BTreeSet;
use std::path::{Path, is_separator};

use secrecy::zeroize::Zeroizing;

use super::client::Client;
use super::entry::{Endpoint, Entry, Named, OAuth};
use super::secrets::{is_public_name, is_secret_name, is_secret_text};
use super::value::{Piece, Pieces};
use crate::domain::text::MIN_SECRET_LEN;
use crate::policy::{WORKING_FOLDER, toml_key, toml_list, toml_string, toml_table};

/// The client has its own limits, and these keep ours out of their way.
const COMMON: &str = r#"pin = true
may_ask = ["elicitation", "roots", "sampling"]
embedded_resources = "pass"
start_timeout = "2m"
timeout = "1h"
max_timeout = "24h"
"#;

/// What a value is for. That says how to guess at secrets, and what an unset variable does.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// The program or the URL, which must be there.
    Address,
    /// It must keep its place, or the later ones would move.
    Argument,
    Setting,
    Credential,
}

pub struct Writer {
    pub client: Client,
    pub server: String,
    /// Each secret, by the path of its file from the policy's folder.
    pub files: Vec<(String, Zeroizing<String>)>,
    /// The variables that it reads.
    pub variables: BTreeSet<String>,
    pub has_secret: bool,
}

pub fn plain(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let name = String::from_iter(name.chars().map(|c| if is_plain(c) { c } else { '-' }));
    name.trim_matches('-').chars().take(48).collect()
}

impl Writer {
    pub fn table(&mut self, endpoint: &Endpoint) -> String {
        let keys = match endpoint {
            Endpoint::Child { words, cwd, env } => self.child(words, cwd.as_deref(), env),
            Endpoint::Remote { url, headers, oauth } => self.remote(url, headers, oauth.as_ref()),
        };
        let keys = String::from_iter(keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
        format!("\n[servers.{}]\n{keys}{COMMON}", toml_key(&self.server))
    }

    pub fn rules(&self, Entry { only_tools, denied_tools, .. }: &Entry) -> (String, String) {
        let start =
            |list| format!("\n[[roles.agent.{list}]]\ntarget = {}\n", toml_string(&self.server));
        let tools = match only_tools {
            Some(all) if all.is_empty() => String::new(),
            listed => {
                format!("tools = {}\n", toml_list(listed.clone().unwrap_or(vec!["*".into()])))
            }
        };
        let deny = (!denied_tools.is_empty())
            .then(|| format!("{}tools = {}\n", start("deny"), toml_list(denied_tools)));
        (
            format!("{}{tools}prompts = [\"*\"]\nresources = [\"*\"]\n", start("allow")),
            deny.unwrap_or_default(),
        )
    }

    fn child(
        &mut self,
        words: &[Pieces],
        cwd: Option<&Path>,
        env: &Named,
    ) -> Vec<(String, String)> {
        let cwd = cwd.map_or(WORKING_FOLDER.into(), |it| it.to_string_lossy());
        let (mut command, mut flag) = (Vec::new(), String::new());
        for word in words {
            let start = if let Some(Piece::Text(text)) = word.first() { text.as_str() } else { "" };
            let is_relative = start.contains(is_separator)
                && !start.starts_with(['~', '/'])
                && Path::new(start).is_relative();
            // A password may begin with a dash, or hold what looks like a name.
            let is_password =
                is_secret_name(&flag) && start.len() >= MIN_SECRET_LEN && !start.starts_with("--");
            let named = start.split_once(['=', ':']).filter(|(name, rest)| {
                !is_password && !rest.starts_with("//") && is_secret_name(name)
            });
            command.push(match (command.is_empty(), named) {
                // A relative path in a policy would start from the policy's folder.
                (true, _) if is_relative && word.len() == 1 && !start.contains(WORKING_FOLDER) => {
                    toml_string(&format!("{cwd}/{start}"))
                }
                (true, _) => self.value("program-path", word, Use::Address),
                // As in `--token=VALUE`, only what follows the name is secret.
                (false, Some((name, rest))) => {
                    let (before, after) = start.split_at(start.len() - rest.trim_start().len());
                    let value = [Piece::Text(after.into())]
                        .into_iter()
                        .filter(|_| !after.is_empty())
                        .chain(word.iter().skip(1).cloned());
                    let parts = self.parts(name, &Vec::from_iter(value), Use::Argument);
                    join([literal(before), parts].concat())
                }
                (false, None) => {
                    let is_value = is_password || !start.starts_with('-');
                    self.value(if is_value { &flag } else { "" }, word, Use::Argument)
                }
            });
            let may_be_flag = start.starts_with('-') && !start.contains('=');
            flag = match (may_be_flag, is_password) {
                (true, false) => start.into(),
                // As in `-auth -password VALUE`, the secret may be yet to come.
                (true, true) if is_secret_name(start) => flag,
                _ => String::new(),
            };
        }
        let mut keys = vec![
            ("command".into(), format!("[{}]", command.join(", "))),
            ("cwd".into(), toml_string(&cwd)),
        ];
        keys.extend(env.iter().map(|(name, pieces)| {
            (format!("env.{}", toml_key(name)), self.value(name, pieces, Use::Setting))
        }));
        keys
    }

    fn remote(
        &mut self,
        url: &Pieces,
        headers: &Named,
        oauth: Option<&OAuth>,
    ) -> Vec<(String, String)> {
        let mut keys = vec![("url".into(), self.value("url", url, Use::Address))];
        for (name, pieces) in headers {
            let is_authorization = name.eq_ignore_ascii_case("authorization");
            let token = match &pieces[..] {
                [Piece::Text(start), rest @ ..]
                    if is_authorization && let Some(token) = start.strip_prefix("Bearer ") =>
                {
                    Some(Vec::from_iter(
                        [Piece::Text(token.into())]
                            .into_iter()
                            .filter(|_| !token.is_empty())
                            .chain(rest.iter().cloned()),
                    ))
                }
                _ => None,
            };
            keys.push(match token {
                Some(token) if !token.is_empty() => ("bearer".into(), self.value("token", &token, Use::Credential)),
                _ if is_authorization && pieces.iter().all(|it| matches!(it, Piece::Text(text) if ["", "Bearer"].contains(&text.trim()))) => continue,
                _ => (format!("headers.{}", toml_key(name)), self.value(name, pieces, if is_authorization { Use::Credential } else { Use::Setting })),
            });
        }
        if let Some(OAuth { client_id, client_secret, scopes, redirect_uri }) = oauth {
            let mut members = Vec::from_iter(
                client_id.iter().map(|it| ("client_id", self.value("client_id", it, Use::Setting))),
            );
            let secret = client_secret
                .as_ref()
                .filter(|it| !matches!(&it[..], [Piece::Text(text)] if text.trim().is_empty()));
            members.extend(
                secret
                    .map(|it| ("client_secret", self.value("client_secret", it, Use::Credential))),
            );
            members.extend((!scopes.is_empty()).then(|| ("scopes", toml_list(scopes))));
            members.extend(redirect_uri.as_ref().map(|it| ("redirect_uri", toml_string(it))));
            keys.push((
                "oauth".into(),
                if members.is_empty() { "true".into() } else { toml_table(members) },
            ));
            self.has_secret = true;
        }
        keys
    }

    fn value(&mut self, name: &str, pieces: &[Piece], purpose: Use) -> String {
        join(self.parts(name, pieces, purpose))
    }

    fn parts(&mut self, name: &str, pieces: &[Piece], purpose: Use) -> Vec<String> {
        let is_alone = pieces.len() == 1;
        let is_in_password =
            pieces.iter().any(|it| matches!(it, Piece::Text(text) if text.starts_with('@')));
        let whole = String::from_iter(
            pieces.iter().map(|it| if let Piece::Text(text) = it { text } else { "x" }),
        );
        let is_whole_secret = purpose == Use::Credential || is_secret_text(name, &whole);
        let spell = |piece: &Piece| match piece {
            // Beside a reference, short text is a scheme or a separator.
            Piece::Text(text) => self.text(
                if is_alone { name } else { "" },
                text,
                if is_alone {
                    purpose == Use::Credential
                } else {
                    is_whole_secret && text.trim().len() >= MIN_SECRET_LEN && !text.ends_with("://")
                },
            ),
            Piece::File(path) => {
                self.has_secret = true;
                vec![toml_table([("file", toml_string(&path.to_string_lossy()))])]
            }
            Piece::Variable(variable, default) => {
                let is_secret = is_secret_name(variable)
                    || match purpose {
                        Use::Credential => true,
                        Use::Setting => !is_public_name(variable) && !is_public_name(name),
                        Use::Argument | Use::Address => {
                            !is_public_name(variable)
                                && (is_secret_name(name)
                                    || is_in_password
                                    || is_connection(variable))
                        }
                    };
                // Claude Code leaves an unset variable as it is written, and the others leave nothing.
                let unset = if self.client == Client::ClaudeCode {
                    format!("${{{variable}}}")
                } else {
                    String::new()
                };
                let mut members = vec![("env", toml_string(variable))];
                members.extend((!is_secret).then(|| ("public", "true".into())));
                members.extend(match (default, purpose) {
                    (Some(text), _) => Some(("default", self.default(variable, text))),
                    (None, Use::Address) => None,
                    (None, Use::Argument) => Some(("default", toml_string(&unset))),
                    (None, Use::Setting | Use::Credential) => Some(("optional", "true".into())),
                });
                self.variables.insert(variable.clone());
                self.has_secret |= is_secret;
                vec![toml_table(members)]
            }
        };
        pieces.iter().flat_map(spell).collect()
    }

    fn default(&mut self, variable: &str, text: &str) -> String {
        if is_secret_text(variable, text) { self.file(variable, text) } else { toml_string(text) }
    }

    fn text(&mut self, name: &str, text: &str, is_secret: bool) -> Vec<String> {
        if !is_secret && !is_secret_text(name, text) {
            return literal(text);
        }
        // A secret's file is read without the spaces around it.
        let (before, rest) = text.split_at(text.len() - text.trim_start().len());
        let (secret, after) = rest.split_at(rest.trim_end().len());
        let space = |text: &str| (!text.is_empty()).then(|| toml_string(text));
        space(before).into_iter().chain([self.file(name, secret)]).chain(space(after)).collect()
    }

    fn file(&mut self, name: &str, secret: &str) -> String {
        let name = Some(plain(name)).filter(|it| !it.is_empty()).unwrap_or("secret".into());
        let start = format!("keys/{}.{name}", self.server);
        let is_free =
            |path: &String| self.files.iter().all(|(other, _)| !other.eq_ignore_ascii_case(path));
        let path = [start.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{start}.{number}")))
            .find(is_free)
            .unwrap_or_default();
        self.files.push((path.clone(), secret.to_owned().into()));
        self.has_secret = true;
        toml_table([("file", toml_string(&path))])
    }
}

/// Such a variable holds a URL with a password.
fn is_connection(variable: &str) -> bool {
    ["DATABASE", "DB_", "POSTGRES", "MYSQL", "MONGO", "REDIS", "CONN"]
        .iter()
        .any(|it| variable.to_uppercase().contains(it))
}

/// In a plain string of a command we would expand `{cwd}`, and in a `join` we do not.
fn literal(text: &str) -> Vec<String> {
    [toml_string(text)]
        .into_iter()
        .chain(text.contains(WORKING_FOLDER).then(|| toml_string("")))
        .collect()
}

fn join(parts: Vec<String>) -> String {
    <[_; 1]>::try_from(parts)
        .map_or_else(|all| toml_table([("join", format!("[{}]", all.join(", ")))]), |[only]| only)
}
