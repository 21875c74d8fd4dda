//! `keystile init`, `schema` and `completions`: commands that only print a file.

use clap::{Command, ValueEnum};
use clap_complete::Shell;

use crate::app;
use crate::os::console::{Result, say};

#[derive(Clone, Copy, ValueEnum)]
pub enum Template {
    /// A coding agent, with `keystile run`: a network fence, API tokens and git
    Agent,
    /// An ACP agent under Buzz's harness, with `keystile acp`
    Buzz,
    /// The same with git, files and canvases, as `keystile acp --full` has them
    BuzzFull,
    /// An agent beside `keystile serve`, with a token file
    Sidecar,
    /// An MCP server, read-only and in one folder
    Mcp,
    /// Hermes on Buzz, with a stand-in key
    Hermes,
}

pub fn init(template: Template) -> Result {
    let policy = match template {
        Template::Agent => include_str!("../../config/agent.toml"),
        Template::Buzz => include_str!("../../config/buzz.toml"),
        Template::BuzzFull => include_str!("../../config/buzz-full.toml"),
        Template::Sidecar => include_str!("../../config/sidecar.toml"),
        Template::Mcp => include_str!("../../config/filesystem.toml"),
        Template::Hermes => include_str!("../../config/hermes.toml"),
    };
    say(policy.trim_end())
}

pub fn schema() -> Result {
    say(format!("{:#}", app::policy_schema().to_value()))
}

pub fn completions(shell: Shell, all: &Command) -> Result {
    // The generators would offer the hidden commands too.
    let mut shown = Command::new("keystile")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "keystile", &mut script);
    say(String::from_utf8_lossy(&script).trim_end())
}
