//! The clients whose settings can be imported, and what their two file formats have in common.

use std::path::{Path, PathBuf};

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    #[value(name = "vscode")]
    VsCode,
    Codex,
    #[value(name = "opencode")]
    OpenCode,
}

impl Client {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Cursor => "Cursor",
            Self::VsCode => "VS Code",
            Self::Codex => "Codex",
            Self::OpenCode => "OpenCode",
        }
    }

    /// Returns its command, if it is one that `run` can start.
    pub fn command(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some("claude"),
            // Its own sandbox cannot start inside ours.
            Self::Codex => Some("codex --sandbox danger-full-access"),
            Self::OpenCode => Some("opencode"),
            Self::ClaudeDesktop | Self::Cursor | Self::VsCode => None,
        }
    }
}

pub struct Origin {
    pub client: Client,
    pub file: PathBuf,
}

impl Origin {
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// Returns the project that the file belongs to, or `None` if it is for all of them.
    pub fn project(&self) -> Option<&Path> {
        let is_in_dot_folder = [".vscode", ".cursor", ".codex", ".opencode"]
            .iter()
            .any(|it| self.folder().ends_with(it));
        let is_global = ["User", ".config/opencode"].iter().any(|it| self.folder().ends_with(it));
        let project = if is_in_dot_folder { self.folder().parent()? } else { self.folder() };
        (!is_global && Some(project) != std::env::home_dir().as_deref()).then_some(project)
    }
}

/// One server in a client's file.
pub struct Found {
    pub name: String,
    pub entry: Value,
    /// The folder that it is for, in a file that has several projects.
    pub project: Option<String>,
}

/// The keys to change in one entry. A key without a value is removed.
pub type Replacement = Vec<(&'static str, Option<Value>)>;

/// A client's file. Its comments, its layout and its other settings stay as they are.
pub trait Settings {
    fn entries(&self) -> Vec<Found>;

    /// `place` is the entry's among [`Self::entries`].
    fn replace(&mut self, place: usize, replacement: &Replacement);

    fn to_text(&self) -> String;
}
