//! `[approvals]`, and the socket by which the terminal reaches the questions of a running sidecar.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::state_folder::StateFolder;
use crate::domain::{Address, Period, random};
use crate::modules::custody::MAX_SHOWN_IN_CHAT;
use crate::os::files;
use crate::os::net::{Access, Listener};
use crate::policy::{Diagnostic, Document, Roles};
use crate::server::{Finding, Learner, PipelineOptions};
use crate::vault::BUZZ;

const FOLDER: &str = "approvals";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Approvals")]
pub struct ApprovalSettings {
    /// How long a call waits for the answer.
    hold: Period,
    /// How long a question, or an approval that has not been used, stands.
    expires: Period,
    /// The ways in which a person can answer.
    via: Vec<Way>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    Cli,
    Buzz,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        // The official MCP clients give up after a minute.
        Self { hold: Period::seconds(45), expires: Period::seconds(3_600), via: vec![Way::Cli] }
    }
}

impl ApprovalSettings {
    pub const TABLE: &str = "approvals";

    pub fn read(tables: &Document<'_>) -> Result<Self, Diagnostic> {
        let Some(table) = tables.peek(Self::TABLE) else { return Ok(Self::default()) };
        let (place, own) = (table.get("via").unwrap_or(table.clone()), table.decode::<Self>()?);
        if own.via.is_empty() {
            Err(place.error("nobody could answer").help(r#"list "cli", "buzz" or both"#))
        } else if own.goes(Way::Buzz) && !tables.has(BUZZ) {
            Err(place.error("asking in Buzz needs a relay").help("add a [buzz] table"))
        } else {
            Ok(own)
        }
    }

    pub fn goes(&self, way: Way) -> bool {
        self.via.contains(&way)
    }

    pub fn for_pipeline(
        &self,
        audit_args: Vec<String>,
        learner: Option<Learner>,
    ) -> PipelineOptions {
        let max_shown = if self.goes(Way::Cli) { usize::MAX } else { MAX_SHOWN_IN_CHAT };
        PipelineOptions {
            hold: self.hold.0,
            expires: self.expires.0,
            max_shown,
            audit_args,
            learner,
        }
    }
}

pub fn has_asks(roles: &Roles) -> bool {
    roles.iter().any(|role| !role.asks.is_empty())
}

/// Opens a new socket in the state folder, which is hidden from what we confine.
pub async fn bind(state: &StateFolder) -> Result<Listener, String> {
    let nowhere = "there is no state folder for the socket; set `state` or HOME";
    let folder = state.place_for(FOLDER).ok_or(nowhere)?;
    let path = folder.join(hex::encode(random::<4>().map_err(|it| it.to_string())?));
    let cannot = |error| format!("cannot open the socket {}: {error}", path.display());
    files::create_private_folders(&folder).map_err(cannot)?;
    Listener::bind(&Address::Unix(path.clone()), Access::Owner).await.map_err(cannot)
}

/// Returns the sockets of all sidecars that use this state folder, or the default one.
pub fn sockets_in(state: &StateFolder) -> Vec<PathBuf> {
    let entries =
        |folder: &Path| std::fs::read_dir(folder.join(FOLDER)).into_iter().flatten().flatten();
    state.hidden().iter().flat_map(|it| entries(it)).map(|entry| entry.path()).collect()
}

pub async fn examine(state: &StateFolder, control: Option<&Path>) -> Finding {
    match bind(state).await {
        Ok(_) => {
            Finding::ok("approvals", "`keystile approvals` can reach a sidecar with this policy")
        }
        Err(why) if control.is_some() => Finding::warn(
            "approvals",
            format!("only `serve` can be asked: {why}"),
            "give `state` a short path",
        ),
        Err(why) => {
            Finding::fail("approvals", why, "give `state` a short path that this user can write")
        }
    }
}
