//! The list of modules.

use std::sync::OnceLock;

use schemars::{Schema, json_schema};

use super::{agent_settings::Agent, approvals::ApprovalSettings, state_folder::StateFolder};
use crate::modules::gateway::Gateway;
use crate::modules::network::{ApisModule, NETWORK, NetworkModule};
use crate::modules::{activity::ActivityModule, capture::Capture, custody::CustodyModule};
use crate::policy::{Diagnostic, Document, FileUse, NamedFile, Upstream, file_schema};
use crate::protocol::dial::Dialer;
use crate::server::Module;
use crate::vault::Identity;

pub type MoreModules = fn() -> Vec<Box<dyn Module>>;

static MORE: OnceLock<MoreModules> = OnceLock::new();

/// Adds modules from outside this crate. Only the first call counts.
pub fn add_modules(more: MoreModules) {
    MORE.get_or_init(|| more);
}

/// Returns them in the order in which they are built.
pub fn all() -> Vec<Box<dyn Module>> {
    let own: [Box<dyn Module>; 6] = [
        Box::new(CustodyModule),
        Box::new(ActivityModule),
        Box::new(ApisModule),
        Box::new(NetworkModule),
        Box::new(Gateway),
        Box::<Capture>::default(),
    ];
    own.into_iter().chain(MORE.get().into_iter().flat_map(|more| more())).collect()
}

pub fn policy_schema() -> Schema {
    let modules = all();
    let selectors: Vec<_> = modules.iter().flat_map(|module| module.selectors()).collect();
    file_schema(&selectors, |generator| {
        let state = "A private folder. With it, idempotency keys and open turns outlive a crash.";
        let own = [
            (StateFolder::KEY, json_schema!({ "type": "string", "description": state })),
            (Identity::TABLE, generator.subschema_for::<Identity>()),
            (Agent::TABLE, generator.subschema_for::<Agent>()),
            (ApprovalSettings::TABLE, generator.subschema_for::<ApprovalSettings>()),
            (Upstream::TABLE, generator.subschema_for::<Upstream>()),
        ];
        modules.iter().map(|module| (module.table(), module.schema(generator))).chain(own).collect()
    })
}

/// Returns the files that the policy names, whether or not this command reads them.
pub fn named_files(document: &Document<'_>) -> Vec<NamedFile> {
    let modules = all();
    document.named_files(|keys| match keys {
        [Identity::TABLE, keys @ ..] => Identity::file_use(keys),
        [Upstream::TABLE, ..] | ["log", "audit_key"] => FileUse::Secret,
        [table, keys @ ..] if let Some(it) = modules.iter().find(|it| it.table() == *table) => {
            it.file_use(keys)
        }
        _ => FileUse::Setting,
    })
}

/// With `[network]` the agent's own proxy variables are replaced, so we obey them in its place.
pub fn dialer(document: &Document<'_>) -> Result<Dialer, Diagnostic> {
    let default =
        || if document.has(NETWORK) { Dialer::from_environment() } else { Dialer::default() };
    Ok(Upstream::dialer(document)?.unwrap_or_else(default))
}
