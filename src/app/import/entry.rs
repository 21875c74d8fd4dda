//! One server, read from any client's entry. An error says why it cannot be carried.

use std::path::{Path, PathBuf};

use http::HeaderName;
use serde_json::Value;

use super::client::{Client, Found};
use super::value::{Expander, Piece, Pieces, is_variable_name};
use crate::domain::{ServerUrl, text::is_plain_name};
use crate::os::files;

/// The keys that say where a server is and how to reach it. All others stay in the client's file.
pub const CARRIED_KEYS: [&str; 18] = [
    "type",
    "command",
    "args",
    "cwd",
    "env",
    "env_vars",
    "environment",
    "url",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token",
    "bearer_token_env_var",
    "oauth",
    "oauth_resource",
    "scopes",
    "auth",
    "transport",
];
const OUR_HEADERS: [&str; 6] =
    ["accept", "connection", "content-length", "content-type", "host", "transfer-encoding"];
const MAX_ITEMS: usize = 128;
const MAX_VALUE_BYTES: usize = 16 << 10;

pub type Named = Vec<(String, Pieces)>;

pub enum Endpoint {
    /// Without `cwd`, it runs where the client does.
    Child {
        words: Vec<Pieces>,
        cwd: Option<PathBuf>,
        env: Named,
    },
    Remote {
        url: Pieces,
        headers: Named,
        oauth: Option<OAuth>,
    },
}

#[derive(Default)]
pub struct OAuth {
    pub client_id: Option<Pieces>,
    pub client_secret: Option<Pieces>,
    pub scopes: Vec<String>,
    pub redirect_uri: Option<String>,
}

pub struct Entry {
    pub endpoint: Endpoint,
    pub only_tools: Option<Vec<String>>,
    pub denied_tools: Vec<String>,
    /// What was left out of it.
    pub notes: Vec<String>,
}

struct Reader<'a, 'o> {
    found: &'a Found,
    expander: &'a mut Expander<'o>,
    notes: Vec<String>,
}

pub fn read(found: &Found, expander: &mut Expander<'_>) -> Result<Entry, String> {
    let mut reader = Reader { found, expander, notes: Vec::new() };
    let is =
        |key: &str, wanted: bool| found.entry.get(key).and_then(Value::as_bool) == Some(wanted);
    let kind =
        reader.text("type")?.or(reader.text("transport")?).unwrap_or_default().to_lowercase();
    let helper = ["headersHelper", "http_headers_helper", "experimental_environment"]
        .into_iter()
        .find(|key| reader.get(key).is_some());
    let endpoint = match (reader.get("command"), reader.get("url"), kind.as_str()) {
        _ if is("enabled", false) || is("disabled", true) => Err("it is switched off".into()),
        _ if let Some(key) = helper => Err(format!("Keystile has nothing like its `{key}`")),
        (.., "sse") => Err("it uses the old SSE transport; most such servers also have a Streamable HTTP URL, which ends in /mcp".into()),
        (Some(_), None, "" | "stdio" | "local") => reader.child(),
        (None, Some(_), "" | "http" | "streamable-http" | "streamablehttp" | "streamable_http" | "remote") => reader.remote(),
        (Some(_), None, _) | (None, Some(_), _) => Err(format!("its type, {kind:?}, is not one that Keystile has for it")),
        _ => Err("it needs either a `command` or a `url`".to_owned()),
    }?;
    let tools = |key| {
        let plain = |name: String| {
            if is_plain_name(&name) {
                Ok(name)
            } else {
                Err(format!("a name in `{key}` is not plain"))
            }
        };
        reader.texts(key)?.into_iter().map(plain).collect::<Result<Vec<_>, _>>()
    };
    let count = match &endpoint {
        Endpoint::Child { words, env, .. } => {
            words.iter().chain(env.iter().map(|(_, it)| it)).map(Vec::len).sum::<usize>()
        }
        Endpoint::Remote { url, headers, .. } => {
            headers.iter().map(|(_, it)| it.len()).sum::<usize>() + url.len()
        }
    };
    if count > MAX_ITEMS {
        return Err(format!("it has over {MAX_ITEMS} arguments, variables and headers"));
    }
    let only_tools = reader.get("enabled_tools").map(|_| tools("enabled_tools")).transpose()?;
    let denied_tools = [tools("disabled_tools")?, tools("disabledTools")?].concat();
    Ok(Entry { endpoint, only_tools, denied_tools, notes: reader.notes })
}

/// Clients take a number or a switch for its text.
fn text_of(value: &Value, key: &str) -> Result<String, String> {
    match value {
        Value::String(text) if text.contains('\0') || text.len() > MAX_VALUE_BYTES => {
            Err(format!("a value in `{key}` holds a NUL, or is over 16 KiB"))
        }
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` holds something that is not text")),
    }
}

fn variable(name: &str) -> Result<Pieces, String> {
    is_variable_name(name)
        .then(|| vec![Piece::Variable(name.into(), None)])
        .ok_or(format!("{name:?} is not a variable's name"))
}

impl<'a> Reader<'a, '_> {
    /// A key may be a path into the entry, as in `oauth/scope`.
    fn get(&self, key: &str) -> Option<&'a Value> {
        self.found.entry.pointer(&format!("/{key}")).filter(|it| !it.is_null())
    }

    fn text(&self, key: &str) -> Result<Option<String>, String> {
        self.get(key).map(|value| text_of(value, key)).transpose()
    }

    fn texts(&self, key: &str) -> Result<Vec<String>, String> {
        let items = self
            .get(key)
            .map(|it| it.as_array().ok_or(format!("`{key}` is not a list")))
            .transpose()?;
        items
            .into_iter()
            .flatten()
            .map(|item| text_of(item.get("name").unwrap_or(item), key))
            .collect()
    }

    fn members(&self, key: &str) -> Result<Vec<(String, String)>, String> {
        let members = self
            .get(key)
            .map(|it| it.as_object().ok_or(format!("`{key}` is not a table")))
            .transpose()?;
        members
            .into_iter()
            .flatten()
            .filter(|(_, it)| !it.is_null())
            .map(|(name, it)| Ok((name.clone(), text_of(it, key)?)))
            .collect()
    }

    fn expanded(&mut self, keys: [&str; 2]) -> Result<Named, String> {
        let all = [self.members(keys[0])?, self.members(keys[1])?].concat();
        Ok(all.into_iter().map(|(name, text)| (name, self.expander.split(&text))).collect())
    }

    /// Returns a path that needs no variable of the user's.
    fn path(&mut self, key: &str) -> Result<Option<PathBuf>, String> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let text = match &self.expander.split(&text)[..] {
            [Piece::Text(text)] => text.clone(),
            [Piece::Variable(home, None), Piece::Text(rest)] if home == "HOME" => {
                format!("~{rest}")
            }
            _ => return Err(format!("its `{key}` has a variable")),
        };
        let base = self.found.project.as_deref().map(Path::new).or(self.expander.origin.project());
        let path = files::resolve(base.unwrap_or("".as_ref()), text.as_ref());
        let is_usable = path.is_absolute() && path.exists() && !text.contains("{cwd}");
        is_usable.then_some(Some(path)).ok_or(format!("its `{key}` cannot be found from here"))
    }

    fn child(&mut self) -> Result<Endpoint, String> {
        let command = if self.get("command").is_some_and(Value::is_array) {
            self.texts("command")?
        } else {
            Vec::from_iter(self.text("command")?)
        };
        let mut words = [command, self.texts("args")?].concat();
        // Cursor splits a command that has no `args`, and its users rely on that.
        if let ([line], Client::Cursor) = (&words[..], self.expander.origin.client)
            && !line.contains(['"', '\''])
            && !Path::new(line).exists()
        {
            words = line.split_whitespace().map(Into::into).collect();
        }
        match words.first().filter(|it| !it.is_empty()).map(|it| Path::new(it).file_stem()) {
            None => return Err("its `command` is empty".into()),
            Some(Some(stem)) if stem == "keystile" => return Err("it runs Keystile already".into()),
            Some(_) => {}
        }
        let mut env = self.expanded(["env", "environment"])?;
        for name in [self.texts("env_vars")?, self.names_in_env_file()?].concat() {
            if env.iter().all(|(known, _)| *known != name) {
                env.push((name.clone(), variable(&name)?));
            }
        }
        if env.iter().any(|(name, _)| name.is_empty() || name.contains(['=', '\0'])) {
            return Err("one of its variables has a name that no variable can have".into());
        }
        let project = self
            .found
            .project
            .as_ref()
            .map(PathBuf::from)
            .filter(|it| it.is_absolute() && it.is_dir());
        let cwd = self.path("cwd")?.or(project);
        Ok(Endpoint::Child {
            words: words.iter().map(|word| self.expander.split(word)).collect(),
            cwd,
            env,
        })
    }

    /// The client goes on reading that file, and we pass on what it sets.
    fn names_in_env_file(&mut self) -> Result<Vec<String>, String> {
        let Some(path) = self.path("envFile")?.filter(|it| it.is_file()) else {
            return Ok(Vec::new());
        };
        let text = files::read_text(&path, 1 << 20)
            .map_err(|error| format!("its `envFile` cannot be read: {error}"))?;
        self.notes.push(
            "its `envFile` stays with the client, so set those variables yourself for `pin`".into(),
        );
        let names = text.lines().filter_map(|line| {
            Some(line.trim().trim_start_matches("export ").split_once('=')?.0.trim())
        });
        Ok(names.filter(|name| is_variable_name(name)).map(Into::into).collect())
    }

    fn remote(&mut self) -> Result<Endpoint, String> {
        let url = self.expander.split(&self.text("url")?.unwrap_or_default());
        match &url[..] {
            [Piece::Text(text)] => drop(
                text.parse::<ServerUrl>().map_err(|why| format!("its `url` is refused: {why}"))?,
            ),
            _ if !self.expander.handed.is_empty() => {
                return Err("only the client can work out its `url`".into());
            }
            _ => {}
        }
        let mut headers = self.expanded(["headers", "http_headers"])?;
        for (name, source) in self.members("env_http_headers")? {
            headers.push((name, variable(&source)?));
        }
        let from_variable =
            self.text("bearer_token_env_var")?.map(|name| variable(&name)).transpose()?;
        let token = from_variable.or(self.text("bearer_token")?.map(|it| vec![Piece::Text(it)]));
        headers.extend(token.map(|token| {
            ("Authorization".into(), [vec![Piece::Text("Bearer ".into())], token].concat())
        }));
        let mut known = Vec::new();
        for (name, pieces) in &headers {
            let name = name
                .parse::<HeaderName>()
                .map_err(|_| format!("{name:?} is not a header's name"))?;
            if known.contains(&name)
                || pieces
                    .iter()
                    .any(|it| matches!(it, Piece::Text(text) if text.contains(char::is_control)))
            {
                return Err(format!("the header {name} is there twice, or is not one line"));
            }
            known.push(name);
        }
        headers.retain(|(name, _)| {
            let is_ours = OUR_HEADERS.contains(&&*name.to_lowercase())
                || name.to_lowercase().starts_with("mcp-");
            self.notes.extend(
                is_ours.then(|| format!("its header {name} is left out, since Keystile sets that")),
            );
            !is_ours
        });
        // Clients try OAuth when a server asks for it, and so does `oauth = true`.
        let may_log_in = self.get("oauth") != Some(&Value::Bool(false))
            && !known.contains(&http::header::AUTHORIZATION);
        Ok(Endpoint::Remote { url, headers, oauth: may_log_in.then(|| self.oauth()).transpose()? })
    }

    fn oauth(&mut self) -> Result<OAuth, String> {
        let first =
            |keys: &[&str]| keys.iter().find_map(|key| self.text(key).transpose()).transpose();
        let client_id = first(&["oauth/clientId", "oauth/client_id", "auth/CLIENT_ID"])?;
        let client_secret =
            first(&["oauth/clientSecret", "oauth/client_secret", "auth/CLIENT_SECRET"])?
                .filter(|_| client_id.is_some());
        let at_port = first(&["oauth/callbackPort", "oauth/callback_port"])?
            .map(|port| format!("http://localhost:{port}/callback"));
        let redirect_uri = first(&["oauth/redirectUri"])?
            .or(at_port)
            .filter(|it| it.parse::<ServerUrl>().is_ok_and(|it| !it.is_secure()));
        let mut scopes = Vec::new();
        for key in ["scopes", "oauth/scope", "oauth/scopes", "auth/scopes"] {
            let given = if self.get(key).is_some_and(Value::is_array) {
                self.texts(key)?.join(" ")
            } else {
                self.text(key)?.unwrap_or_default()
            };
            scopes.extend(given.split_whitespace().map(str::to_owned));
        }
        let unused = ["oauth_resource", "oauth/authServerMetadataUrl"]
            .into_iter()
            .find(|key| self.get(key).is_some());
        self.notes.extend(unused.map(|key| {
            format!("its `{key}` is left out, since the server's own metadata is used")
        }));
        let [client_id, client_secret] =
            [client_id, client_secret].map(|text| text.map(|it| self.expander.split(&it)));
        Ok(OAuth { client_id, client_secret, scopes, redirect_uri })
    }
}
