//! A path that a confined program may, or may not, see or change.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Source, WORKING_FOLDER};

/// How the names end of the files that people most often hide.
const FILE_ENDINGS: [&str; 9] =
    ["rc", ".env", "credentials", "history", "token", "pass", "cfg", "gitconfig", "key"];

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
