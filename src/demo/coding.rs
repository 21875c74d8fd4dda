//! The demo of a coding agent on Buzz: it attaches a file and pushes a branch, with no credential.

use std::{env, path::Path, process::Stdio};

use tokio::process::Command;

use crate::os::console::{Result, say};

/// It holds the repository's URL at the relay.
pub const REPOSITORY_VARIABLE: &str = "DEMO_REPOSITORY";

/// The agent's part. `attach` sends a message with a file's handle.
pub async fn play(attach: impl AsyncFnOnce(&str) -> Result) -> Result {
    let folder = tempfile::tempdir()?;
    say("\n15. Scout's shell runs `keystile upload build.log`, and Scout attaches that file.")?;
    let log = folder.path().join("build.log");
    std::fs::write(&log, "All green.\n")?;
    let mut upload = Command::new(env::current_exe()?);
    let handle = upload.arg("upload").arg(log).stderr(Stdio::inherit()).output().await?.stdout;
    attach(&String::from_utf8_lossy(&handle)).await?;

    say("\n16. It commits, and pushes to the relay's repository with plain git.")?;
    if Command::new("git").arg("--version").output().await.is_err() {
        return say("   Skipped: git is not installed.");
    }
    let url = env::var(REPOSITORY_VARIABLE).unwrap_or_default();
    for words in [&["init"][..], &["add", "."], &["commit", "--message", "Add the log"]] {
        git(folder.path(), words).await?;
    }
    for (branch, is_allowed) in [("scout/log", true), ("main", false)] {
        let name = format!("HEAD:refs/heads/{branch}");
        match git(folder.path(), &["push", &url, &name]).await {
            Ok(()) if is_allowed => say(format!("   {branch}: pushed")),
            Err(why) if !is_allowed && why.contains("[remote rejected]") => {
                say(format!("   {branch}: refused, before any of it reached the relay"))
            }
            other => Err(format!("unexpected answer from git: {other:?}").into()),
        }?;
    }
    Ok(())
}

async fn git(folder: &Path, words: &[&str]) -> std::result::Result<(), String> {
    let mut git = Command::new("git");
    // The user's own settings, such as signing, must not reach the demo.
    git.args(words)
        .current_dir(folder)
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env_remove("XDG_CONFIG_HOME");
    let output = git.output().await.map_err(|error| error.to_string())?;
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}
