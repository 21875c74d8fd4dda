//! Arguments that several commands share.

use std::path::PathBuf;

use clap::Args;

use crate::domain::{Address, text::is_plain_name};
use crate::engine::NewSession;
use crate::os::console::{Failure, Result};
use crate::policy::Roles;
use crate::server::control::SessionRequest;

/// The session that a command asks for.
#[derive(Args)]
pub struct SessionArgs {
    /// The session's role. Needed if the policy has several
    #[arg(long)]
    pub role: Option<String>,
    /// A value for one of the role's variables. May be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = split_variable)]
    pub vars: Vec<(String, String)>,
}

/// What `run`, `acp` and `stdio` are told of their private sidecar.
#[derive(Args)]
pub struct PrivateSidecarArgs {
    #[command(flatten)]
    pub session: SessionArgs,
    /// Also serve /metrics, /healthz and /readyz at this address
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<Address>,
    #[command(flatten)]
    pub learning: Learning,
}

#[derive(Args)]
pub struct Learning {
    /// Let through the requests that no rule matches, writes included, and record all in this file
    #[arg(long, value_name = "FILE")]
    pub learn: Option<PathBuf>,
}

impl SessionArgs {
    pub fn check(self, roles: &Roles) -> Result<NewSession> {
        let Self { role, vars } = self;
        SessionRequest { role, vars, ttl: None }.check(roles).map_err(Failure::Usage)
    }
}

pub fn plain_name(name: &str) -> Result<String, &'static str> {
    is_plain_name(name).then(|| name.to_owned()).ok_or("not a target's name")
}

fn split_variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
