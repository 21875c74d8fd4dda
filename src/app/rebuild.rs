//! Checking a changed policy, and building what it changes, beside the sidecar that runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::Extensions;

use super::load::{Baseline, build};
use super::missing_paths::Prepared;
use super::modules::{self, named_files};
use super::{confinement::Confinement, parts::Parts, rules::Rules};
use crate::domain::Level;
use crate::modules::network::NETWORK;
use crate::policy::{Diagnostics, Document, Policy, Source, TargetSchema, check_outputs};
use crate::server::{Host, Rebuilt, Target};

const CORE_RELOADED: [&str; 3] = ["roles", "sessions", "tests"];

/// What the modules have in force. A reload makes another.
#[derive(Clone)]
pub struct Running {
    pub targets: Vec<Arc<dyn Target>>,
    pub handles: Extensions,
    pub confinement: Arc<Confinement>,
    pub _paths: Arc<Prepared>,
}

/// A policy that has no errors. Nothing of it is in force yet.
pub struct Checked {
    pub policy: Policy,
    pub digest: String,
    pub warnings: Diagnostics,
    /// The tables that wait for a restart.
    pub waiting: Vec<String>,
    pub schemas: Vec<Arc<TargetSchema>>,
    pub running: Running,
    pub changes: Rebuilt,
    /// The protection level and whether a fence is missing, if they were measured again.
    pub protection: Option<(Option<Level>, bool)>,
}

/// It does not open the key.
pub fn check(
    source: &Source,
    parts: &Parts,
    baseline: &Baseline,
    mut running: Running,
) -> Result<Checked, String> {
    let mut diagnostics = Diagnostics::default();
    let document = Document::read(source).map_err(|error| source.summarise(&error.into()))?;
    let (tables, named) = (document.fingerprints(), named_files(&document));
    let names: BTreeSet<&String> = tables.keys().chain(baseline.tables.keys()).collect();
    let has_changed = |name: &&String| {
        !CORE_RELOADED.contains(&name.as_str()) && tables.get(*name) != baseline.tables.get(*name)
    };
    let mut waiting: BTreeSet<String> = names.into_iter().filter(has_changed).cloned().collect();
    // A profile stays until a restart. The network's ceiling follows the APIs.
    let kept = baseline.targets.iter().filter(|it| it.ceiling.is_some() && it.name != NETWORK);
    let mut rules =
        Rules::read(document, &Vec::from_iter(kept.cloned()), baseline.learns, &mut diagnostics);
    rules.check(&mut diagnostics);
    let inputs = baseline.files.iter().cloned().chain(named.iter().map(|it| it.path.clone()));
    check_outputs(rules.policy.session_files(), &Vec::from_iter(inputs), &mut diagnostics);

    let (mut confinement, launcher) =
        running.confinement.for_reload(&rules.policy, &rules.tables, &named);
    let mut host = parts.host(&rules.tables, running.handles, launcher.clone(), &mut diagnostics);
    let mut changes = Rebuilt::default();
    for mut module in modules::all() {
        let rebuilt = module.rebuild(rules.tables.peek(module.table()), &mut host);
        let Some(Rebuilt { added, removed, waits }) = host.diagnostics.ok(rebuilt).flatten() else {
            continue;
        };
        _ = if waits {
            waiting.insert(module.table().into())
        } else {
            waiting.remove(module.table())
        };
        changes.added.extend(added);
        changes.removed.extend(removed);
    }
    let Host { handles, programs, .. } = host;
    running.handles = handles;
    running.targets.retain(|old| !changes.removed.iter().any(|it| Arc::ptr_eq(it, old)));
    running.targets.extend(changes.added.iter().cloned());
    confinement.add_servers(&rules.tables, programs, &parts.secrets.sources(), &launcher);
    running
        .targets
        .iter()
        .for_each(|target| target.check_rules(&rules.policy.roles, &mut diagnostics));
    if !waiting.is_empty() && !diagnostics.has_errors() {
        // They are built only to be checked, so that the restart that they wait for will work.
        let built = build(&mut rules, None, &mut diagnostics);
        diagnostics.ok(built);
    }
    if diagnostics.has_errors() {
        return Err(source.summarise(&diagnostics));
    }

    let mut protection = None;
    if changes.added.iter().chain(&changes.removed).any(|it| Arc::clone(it).mcp().is_some()) {
        running._paths = confinement.prepare_paths().into();
        let measured = confinement.measure(parts.vault.as_deref())?;
        protection = Some((
            measured.as_ref().map(|it| it.level),
            measured.is_some_and(|it| it.way_out.is_some()),
        ));
        running.confinement = confinement.into();
    }
    let (policy, schemas, waiting) =
        (rules.policy, rules.catalog.targets, waiting.into_iter().collect());
    Ok(Checked {
        policy,
        digest: source.digest(),
        warnings: diagnostics,
        waiting,
        schemas,
        running,
        changes,
        protection,
    })
}
