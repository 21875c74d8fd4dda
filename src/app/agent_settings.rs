//! `[agent]`: how the programs that we start are confined and wrapped.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::domain::Level;
use crate::policy::{Source, WORKING_FOLDER};

/// How the names end of the files that people most often hide.
const FILE_ENDINGS: [&str; 9] =
    ["rc", ".env", "credentials", "history", "token", "pass", "cfg", "gitconfig", "key"];

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Agent {
    pub confine: bool,
    /// Below this protection level nothing starts.
    pub min_level: Level,
    /// An account to run the agent as.
    #[schemars(with = "Option<String>")]
    pub user: Option<UserName>,
    /// Files and folders to hide, besides the policy's secrets.
    #[schemars(with = "Vec<PathBuf>")]
    pub hide: Vec<AgentPath>,
    /// With it, the agent can write nowhere else but in its own temporary folder.
    #[schemars(with = "Option<Vec<PathBuf>>")]
    pub writable: Option<Vec<AgentPath>>,
    /// Files and folders that cannot be changed, even inside a writable one.
    #[schemars(with = "Vec<PathBuf>")]
    pub read_only: Vec<AgentPath>,
    /// Unix sockets, or their folders, that stay open inside the network fence.
    #[schemars(with = "Vec<PathBuf>")]
    pub sockets: Vec<AgentPath>,
    /// Lets the agent use bubblewrap, and may lower the level.
    pub nested_sandboxes: bool,
    /// More variables to keep from the agent.
    pub drop_env: Vec<String>,
    /// Under `acp`, posts the last words of a turn that sent nothing.
    pub reply_fallback: bool,
    /// Left out, `acp` reports unless the harness does.
    pub report_activity: Option<bool>,
}

impl Agent {
    pub const TABLE: &str = "agent";
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            confine: true,
            min_level: Level::Scrubbed,
            user: None,
            hide: Vec::new(),
            writable: None,
            read_only: Vec::new(),
            sockets: Vec::new(),
            nested_sandboxes: false,
            drop_env: Vec::new(),
            reply_fallback: false,
            report_activity: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct UserName(pub String);

impl TryFrom<String> for UserName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        (!name.is_empty()).then_some(Self(name)).ok_or("name a user, or leave `user` out")
    }
}

/// A path that may begin with `~/` or `{cwd}`. A pattern would be taken for a name, and cover nothing.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct AgentPath(String);

impl TryFrom<String> for AgentPath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = Path::new(&text);
        let is_unexpanded = |start: &str| text.starts_with(start) && !path.starts_with(start);
        if text.contains(['*', '?', '$']) || is_unexpanded("~") || is_unexpanded(WORKING_FOLDER) {
            return Err("write each path out: only a leading `~/` or `{cwd}` is expanded");
        }
        path.parent().ok_or("name a file or a folder below the root")?;
        Ok(Self(text))
    }
}

impl AgentPath {
    pub fn resolve(&self, source: &Source) -> PathBuf {
        let in_workspace =
            Path::new(&self.0).strip_prefix(WORKING_FOLDER).ok().zip(std::env::current_dir().ok());
        let path = in_workspace
            .map_or_else(|| source.resolve(self.0.as_ref()), |(rest, folder)| folder.join(rest));
        path.components().collect()
    }

    /// Whether a folder may be made there if it is missing. A final slash says so for certain.
    pub fn may_be_folder(&self) -> bool {
        let name = self.0.rsplit('/').next().unwrap_or_default();
        let has_extension = name.trim_start_matches('.').contains('.') && !name.ends_with(".d");
        !(has_extension || name == "config" || FILE_ENDINGS.iter().any(|end| name.ends_with(end)))
    }
}
