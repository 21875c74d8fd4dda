//! The `[activity]` table. The environment has no say in it, so it cannot choose the owner.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use crate::domain::activity::ToolName;
use crate::domain::{Count, Period, PublicKey, Rate};
use crate::policy::{Diagnostic, Diagnostics, Glob, Table};
use crate::vault::Vault;

/// Buzz's clients drop a badge after 25 seconds of silence.
const MAX_LIVENESS: Period = Period::seconds(20);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Activity")]
pub struct Spec {
    /// The default is the owner in `identity.auth_tag`.
    #[schemars(with = "Option<String>")]
    owner: Option<Spanned<String>>,
    #[schemars(with = "Option<Period>")]
    liveness: Option<Spanned<Period>>,
    /// A turn that is silent for this long has timed out.
    idle_limit: Option<Period>,
    /// Tool frames above it are shed.
    budget: Option<Rate>,
    /// Globs. Other tools are shown as "tool".
    #[schemars(with = "Option<Vec<String>>")]
    tool_names: Option<Vec<Spanned<String>>>,
}

pub struct Settings {
    pub owner: PublicKey,
    pub liveness: Period,
    pub idle_limit: Period,
    pub budget: Rate,
    pub tool_names: Vec<Glob>,
}

impl Settings {
    pub fn read(
        table: Table<'_>,
        vault: Option<&Vault>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let span = table.span();
        let spec: Spec = diagnostics.ok(table.decode())?;
        if let Some(slow) = spec.liveness.as_ref().filter(|p| *p.get_ref() > MAX_LIVENESS) {
            let message = "with `liveness` over 20s, the owner's badge will flicker";
            diagnostics.push(Diagnostic::at(slow, message).warning());
        }
        let tool_names = match &spec.tool_names {
            Some(patterns) => diagnostics.ok(patterns.iter().map(read_pattern).collect())?,
            None => vec![Glob::wildcards("*")],
        };
        let vault = vault?;
        let owner = match &spec.owner {
            Some(given) => vault.check_owner(given).inspect(|owner| {
                if vault.owner().is_some_and(|attested| attested != *owner) {
                    let message = "[identity] names another owner, so Buzz will refuse the frames";
                    diagnostics.push(Diagnostic::at(given, message).warning());
                }
            }),
            None => vault.owner().ok_or_else(|| {
                Diagnostic::new(Some(span), "[activity] needs an owner to send frames to")
                    .help(r#"add owner = "npub1…", or give [identity] an `auth_tag`"#)
            }),
        };
        Some(Self {
            owner: diagnostics.ok(owner)?,
            liveness: spec.liveness.map_or(Period::seconds(10), Spanned::into_inner),
            idle_limit: spec.idle_limit.unwrap_or(Period::seconds(30 * 60)),
            budget: spec.budget.unwrap_or(Rate { calls: Count(30), per: Period::seconds(60) }),
            tool_names,
        })
    }
}

fn read_pattern(pattern: &Spanned<String>) -> Result<Glob, Diagnostic> {
    let help = "a name is a letter and up to 63 of A-Z a-z 0-9 _ . : -; `*` and `?` are wildcards";
    match ToolName::parse(&pattern.get_ref().replace(['*', '?'], "x")) {
        Some(_) => Ok(Glob::wildcards(pattern.get_ref())),
        None => Err(Diagnostic::at(pattern, "this can never match a tool's name").help(help)),
    }
}
