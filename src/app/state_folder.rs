//! `state`: the private folder, and which journal in it a process uses.

use std::env;
use std::path::{Path, PathBuf};

use toml::Spanned;
use tracing::warn;

use crate::domain::{PublicKey, text::printable};
use crate::journal::{self, Journal};
use crate::modules::gateway::LoginFolder;
use crate::os::files;
use crate::policy::{Diagnostic, Document, Table};

const JOURNALS: &str = "journal";

/// The policy's `state`, as an absolute path.
#[derive(Clone, Default)]
pub struct StateFolder(Option<Spanned<PathBuf>>);

/// What a process has to keep across a crash.
#[derive(Clone, Copy)]
pub enum JournalUse {
    Nothing,
    /// Any process may end another's turns, so any free journal will do.
    Turns,
    /// The keys of `[sessions.*]` must be found again, so there is one journal for them.
    Sessions,
}

impl StateFolder {
    pub const KEY: &str = "state";

    pub fn of(document: &Document<'_>) -> Result<Self, Diagnostic> {
        document.peek(Self::KEY).map_or(Ok(Self::default()), Self::read)
    }

    fn read(value: Table<'_>) -> Result<Self, Diagnostic> {
        let (source, help) = (value.source(), r#"write state = "PATH" above the first table"#);
        let path: Spanned<PathBuf> = value.decode().map_err(|error| error.help(help))?;
        Ok(Self(Some(Spanned::new(path.span(), source.resolve(path.get_ref())))))
    }

    pub fn path(&self) -> Option<&Path> {
        self.0.as_ref().map(|path| path.get_ref().as_path())
    }

    /// The folder is closed to the agent, so it must hold nothing that the agent works with.
    pub fn check_excludes<'a>(
        &self,
        mut shared: impl Iterator<Item = &'a Path>,
    ) -> Result<(), Diagnostic> {
        let Some(folder) = &self.0 else { return Ok(()) };
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let is_inside = |path: &Path| {
            path.starts_with(folder.get_ref()) || real(path).starts_with(real(folder.get_ref()))
        };
        if shared.any(is_inside) {
            let message = "this folder is private, but holds the policy or a session's file";
            return Err(Diagnostic::at(folder, message).help("give it a folder of its own"));
        }
        Ok(())
    }

    /// Returns the folders to hide. Another policy may keep its state in the default one.
    pub fn hidden(&self) -> Vec<PathBuf> {
        let default = default_folder().filter(|default| Some(&**default) != self.path());
        self.path().map(Path::to_owned).into_iter().chain(default).collect()
    }

    /// Returns a place in the policy's folder, or else in the default one.
    pub fn place_for(&self, name: &str) -> Option<PathBuf> {
        Some(self.hidden().first()?.join(name))
    }

    pub fn logins(&self) -> LoginFolder {
        LoginFolder(self.place_for("logins"))
    }

    /// Makes the folder, and opens the journal of this key.
    pub fn open(
        &self,
        journal: &Journal,
        key: Option<PublicKey>,
        purpose: JournalUse,
    ) -> Result<(), String> {
        let Some(folder) = self.path() else { return Ok(()) };
        let cannot = |error| format!("cannot make the state folder {}: {error}", folder.display());
        if !files::ensure_private_folder(folder).map_err(cannot)? {
            let folder = printable(&folder.to_string_lossy());
            warn!(folder, "other users can enter the state folder; run `chmod 700` on it");
        }
        // Several agents may share the folder, so a journal's name starts with its public key.
        // A whole one would be starred out of messages, since it looks like a secret.
        let Some(key) = key.map(|key| format!("{:.16}", key.to_hex())) else { return Ok(()) };
        let journals = folder.join(JOURNALS);
        match purpose {
            JournalUse::Nothing => {}
            JournalUse::Sessions => journal.open(&journals, &format!("{key}-serve"))?,
            // Activity never stops an agent.
            JournalUse::Turns => {
                if let Err(why) = journal.open_numbered(&journals, &key) {
                    warn!(why, "there is no journal, so a crash would leave turns without an end");
                }
            }
        }
        Ok(())
    }

    /// Checks that the folder could be used, and creates nothing.
    pub fn inspect(&self) -> Result<(), String> {
        let Some(folder) = self.path() else { return Ok(()) };
        let journals = folder.join(JOURNALS);
        files::check_creatable(&journals.join("any"))
            .map_err(|error| format!("cannot write in {}: {error}", folder.display()))?;
        journal::inspect(&journals)
    }
}

fn default_folder() -> Option<PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    let in_home = |home: PathBuf| home.join(".local/state/keystile");
    // A home that no variable names is not ours to make folders in.
    named("XDG_STATE_HOME")
        .map(|base| base.join("keystile"))
        .or_else(|| named("HOME").filter(|home| home.is_dir()).map(in_home))
        .or_else(|| env::home_dir().map(in_home).filter(|folder| folder.exists()))
}
