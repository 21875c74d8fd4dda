//! The one loader. `check`, `serve` and `run` all call it, so they cannot disagree.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::registry::{MODULES, Parts, Worker};
use crate::modules::Mounted;
use crate::os::Hardened;
use crate::policy::{Catalog, Diagnostic, Diagnostics, Document, Listen, Policy, Source};
use crate::vault::Vault;

/// A policy without errors, its key, and its modules. Nothing is running yet.
pub struct Loaded {
    pub policy: Policy,
    pub vault: Option<Arc<Vault>>,
    pub source: Source,
    pub warnings: Diagnostics,
    pub(super) modules: Vec<Mounted>,
    pub(super) workers: Vec<Worker>,
}

/// An error is a finished report, ready to print.
pub fn load(path: &Path, hardened: &Hardened) -> Result<Loaded, String> {
    let source = Source::read(path)?;
    let mut document = Document::parse(&source)?;
    let mut found = Diagnostics::default();

    let mut catalog = Catalog::default();
    let mut switched_on = Vec::new();
    for entry in &MODULES {
        catalog.module_tables.push(entry.table);
        if let Some(table) = document.take(entry.table) {
            let targets = (entry.targets)(&table);
            let names: Vec<String> = targets.iter().map(|target| target.name.clone()).collect();
            catalog.targets.extend(targets);
            switched_on.push((entry, table, names));
        }
    }

    let has_identity = document.has("identity");
    let policy = Policy::read(document, &catalog, &mut found);
    let vault = policy.identity.as_ref().and_then(|key| Vault::open(hardened, key, &mut found));
    let mut parts = Parts { has_identity, vault: vault.map(Arc::new), ..Parts::default() };
    let mut modules = Vec::new();
    for (entry, table, targets) in switched_on {
        let module = (entry.build)(table, &mut parts, &mut found);
        modules.extend(module.map(|module| Mounted { targets, module }));
    }

    if found.has_errors() {
        return Err(source.render(&found));
    }
    let Parts { vault, workers, .. } = parts;
    Ok(Loaded { policy, vault, source, warnings: found, modules, workers })
}

/// Reads `[listen]` alone, so that managing sessions needs no access to the key.
pub fn control_socket(path: &Path) -> Result<PathBuf, String> {
    let source = Source::read(path)?;
    let mut document = Document::parse(&source)?;
    let mut found = Diagnostics::default();
    match Listen::read(&mut document, &mut found).control {
        Some(control) => return Ok(control.into_inner()),
        None if found.has_errors() => {}
        None => found.push(
            Diagnostic::new(None, "the policy names no control socket")
                .help(r#"add control = "PATH" under [listen], and restart `serve`"#),
        ),
    }
    Err(source.render(&found))
}
