//! The list of modules, and how each is put together.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::egress::nostr::{Context, NostrRelay};
use crate::modules::Module;
use crate::modules::custody::Custody;
use crate::modules::relay::RelaySettings;
use crate::policy::{Diagnostic, Diagnostics, Table, Target};
use crate::vault::{BUZZ, Vault};

pub(super) const MODULES: [Entry; 1] =
    [Entry { table: BUZZ, targets: Custody::targets, build: custody }];

pub(super) struct Entry {
    /// The policy table that switches the module on.
    pub table: &'static str,
    pub targets: fn(&Table<'_>) -> Vec<Target>,
    /// Starts nothing, since `check` calls it too. If it gives no module, `found` says why.
    pub build: fn(Table<'_>, &mut Parts, &mut Diagnostics) -> Option<Arc<dyn Module>>,
}

/// A background task, to be started with the sidecar.
pub(super) type Worker = Box<dyn FnOnce(Context) -> BoxFuture<'static, ()>>;

/// What modules are built from.
pub(super) struct Parts {
    pub has_identity: bool,
    /// Absent too if `[identity]` has an error.
    pub vault: Option<Arc<Vault>>,
    pub workers: Vec<Worker>,
}

fn custody(
    table: Table<'_>,
    parts: &mut Parts,
    found: &mut Diagnostics,
) -> Option<Arc<dyn Module>> {
    if !parts.has_identity {
        let missing = Diagnostic::new(Some(table.span()), "[buzz] needs a key to sign with");
        found.push(missing.help(r#"add an [identity] table with key = { file = "PATH" }"#));
    }
    let settings = RelaySettings::read(table, found)?;
    let (vault, timeout) = (parts.vault.clone()?, settings.timeout.0);
    let relay = Arc::new(NostrRelay::new(settings, Arc::clone(&vault)));
    let custody = Custody::new(vault, Arc::clone(&relay) as _, timeout);
    parts.workers.push(Box::new(|context| relay.run(context).boxed()));
    Some(Arc::new(custody))
}
