//! Whether git would know who the agent is. We read its files, since the git in `PATH` could be the agent's.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::os::files;

const MAX_BYTES: usize = 1 << 20;

pub fn is_given(command: &Command) -> bool {
    let variable = |name: &str| command.get_envs().find(|(known, _)| *known == name)?.1;
    let is_email = |(name, value): (&OsStr, Option<&OsStr>)| {
        name == "GIT_AUTHOR_EMAIL"
            || name == "EMAIL"
            || value.is_some_and(|it| it.eq_ignore_ascii_case("user.email"))
    };
    let in_home = |name| variable("HOME").map(|home| Path::new(home).join(name));
    let settings = [
        variable("GIT_CONFIG_SYSTEM").map(PathBuf::from).or(Some("/etc/gitconfig".into())),
        variable("GIT_CONFIG_GLOBAL").map(PathBuf::from).or(in_home(".gitconfig")),
        variable("XDG_CONFIG_HOME")
            .map(|it| Path::new(it).join("git/config"))
            .or(in_home(".config/git/config")),
        Some(".git/config".into()),
    ];
    let texts = settings
        .into_iter()
        .flatten()
        .filter(|path| path.is_file())
        .filter_map(|path| files::read_text(&path, MAX_BYTES).ok());
    // People who have several identities keep them in included files.
    let names_one = |line: &str| {
        ["email", "[include"]
            .iter()
            .any(|start| line.trim_start().to_lowercase().starts_with(start))
    };
    command.get_envs().any(is_email) || texts.into_iter().any(|text| text.lines().any(names_one))
}
