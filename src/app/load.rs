//! The one loader. `check` and every command that serves call it, so they cannot disagree.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::process::Command;
use toml::Spanned;

use super::confinement::Confinement;
use super::registry::{Entry, MODULES, Parts, Worker};
use crate::domain::Address;
use crate::engine::Engine;
use crate::modules::Mounted;
use crate::modules::capture::{GuestEnd, LINK, Plan};
use crate::modules::gateway::transport::child;
use crate::modules::gateway::{self, SERVERS, pin::Lock};
use crate::os::{self, Hardened};
use crate::policy::{
    Catalog, Diagnostic, Diagnostics, Document, Effect, Fingerprint, Identity, Listen, Offer,
    Policy, Role, SessionEntry, Source, Table, Target, Test, check_outputs,
};
use crate::relay::NostrRelay;
use crate::sandbox::Sandbox;
use crate::sandbox::plan::ProgramPaths;
use crate::vault::{ACTIVITY, BUZZ, Vault};

/// A policy without errors, its key, and its modules. Nothing is running yet.
pub struct Loaded {
    pub policy: Policy,
    pub vault: Option<Arc<Vault>>,
    pub source: Source,
    pub warnings: Diagnostics,
    pub guest: Option<Arc<GuestEnd>>,
    pub baseline: Baseline,
    pub(super) confinement: Confinement,
    pub(super) relay: Option<Arc<NostrRelay>>,
    pub(super) servers: Vec<Arc<gateway::Settings>>,
    pub(super) modules: Vec<Mounted>,
    pub(super) workers: Vec<Worker>,
}

impl Loaded {
    /// For a command that is to be started, so that the level is measured where that runs too.
    pub fn sandbox_for(&mut self, command: &Command) -> io::Result<Arc<Sandbox>> {
        self.confinement.sites.push(ProgramPaths::of(command.as_std())?);
        Ok(Arc::clone(&self.confinement.sandbox))
    }

    /// The targets that speak MCP, and that the role has an `allow` for.
    pub fn mcp_targets_of<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a str> {
        let speaking = self.modules.iter().flat_map(|Mounted { targets, module }| {
            targets
                .iter()
                .filter(|name| module.server(name).is_some() || !module.tools(name).is_empty())
        });
        speaking.filter(|name| role.has_allow_for(name)).map(String::as_str)
    }
}

/// What a reload needs to know of the policy that the sidecar started with.
#[derive(Clone)]
pub struct Baseline {
    pub(super) targets: Vec<Target>,
    pub(super) tables: BTreeMap<String, Fingerprint>,
    /// The files that a new session's must not replace.
    pub(super) files: Vec<PathBuf>,
}

/// A module's entry and table, and the names of its targets.
type SwitchedOn<'s> = (&'static Entry, Table<'s>, Vec<String>);

fn take_modules<'s>(
    document: &mut Document<'s>,
    diagnostics: &mut Diagnostics,
) -> (Catalog, Plan, Vec<SwitchedOn<'s>>) {
    let plan = Plan::read(document.peek(SERVERS), document.peek(LINK), diagnostics);
    let (mut catalog, mut switched_on) = (Catalog::default(), Vec::new());
    for entry in &MODULES {
        catalog.module_tables.push(entry.table);
        if let Some(table) = document.take(entry.table) {
            let targets = (entry.targets)(&table);
            let names: Vec<String> = targets.iter().map(|target| target.name.clone()).collect();
            catalog.targets.extend(targets);
            switched_on.push((entry, table, names));
        }
    }
    for target in &mut catalog.targets {
        if let Some(Some(planned)) = plan.servers.get(&target.name) {
            target.offer = Offer::Server(Some(Arc::clone(&planned.actor) as _));
        }
    }
    (catalog, plan, switched_on)
}

/// An error is a finished report, ready to print.
pub fn load(path: &Path, hardened: &Hardened) -> Result<Loaded, String> {
    load_source(Source::read(path)?, false, hardened)
}

/// A harness that only asks for an agent's models sets no key. The modules that need one stay off.
pub fn load_for_harness(source: Source, hardened: &Hardened) -> Result<Loaded, String> {
    load_source(source, true, hardened)
}

fn load_source(source: Source, has_harness: bool, hardened: &Hardened) -> Result<Loaded, String> {
    try_load(source, has_harness, hardened).map_err(|refused| refused.0.render(&refused.1))
}

pub(super) fn try_load(
    source: Source,
    has_harness: bool,
    hardened: &Hardened,
) -> Result<Loaded, Box<(Source, Diagnostics)>> {
    let mut diagnostics = Diagnostics::default();
    let Some(mut document) = diagnostics.ok(Document::read(&source)) else {
        return Err((source, diagnostics).into());
    };
    let (named_files, tables) = (document.named_files(), document.fingerprints());
    let (catalog, plan, mut switched_on) = take_modules(&mut document, &mut diagnostics);

    let (has_identity, confines_servers) =
        (document.has("identity"), Confinement::is_for_servers(&document));
    let policy = Policy::read(document, &catalog, &mut diagnostics);
    check_roles(&policy, &catalog, &mut diagnostics);
    let mut identity = policy.identity.as_ref();
    if identity.take_if(|it| has_harness && it.key.get_ref().is_unset_variable()).is_some() {
        switched_on.retain(|(entry, ..)| ![BUZZ, ACTIVITY].contains(&entry.table));
    }
    let vault = identity.and_then(|identity| Vault::open(hardened, identity, &mut diagnostics));
    let (vault, limits, roles) = (vault.map(Arc::new), policy.limits, policy.roles.clone());
    let mut confinement = Confinement::plan(&policy, &source, named_files, has_harness);
    let sandbox = confines_servers.then(|| Arc::clone(&confinement.sandbox));
    let mut parts = Parts { has_identity, vault, sandbox, limits, roles, plan, ..Parts::default() };
    let mut modules = Vec::new();
    for (entry, table, targets) in switched_on {
        let module = (entry.build)(table, &mut parts, &mut diagnostics);
        modules.extend(module.map(|module| Mounted { targets, module }));
    }

    let Parts { vault, relay, servers, guest, workers, .. } = parts;
    confinement
        .sites
        .extend(servers.iter().filter(|_| confines_servers).filter_map(|one| child::site_of(one)));
    let secrets = servers
        .iter()
        .flat_map(|server| &server.secrets)
        .chain(guest.iter().map(|end| &end.secret_source))
        .filter_map(|s| s.file());
    let mut inputs: Vec<PathBuf> = secrets.chain([source.path()]).map(Path::to_owned).collect();
    inputs.push(Lock::path_in(source.folder()));
    inputs.extend(policy.identity.iter().flat_map(Identity::files).map(Path::to_owned));
    let outputs = || policy.log.audit.iter().chain(&policy.listen.control);
    check_outputs(
        outputs().chain(policy.sessions.iter().flat_map(SessionEntry::files)),
        &inputs,
        &mut diagnostics,
    );
    if diagnostics.has_errors() {
        return Err((source, diagnostics).into());
    }
    let files = inputs.into_iter().chain(outputs().map(|path| path.get_ref().clone())).collect();
    Ok(Loaded {
        baseline: Baseline { targets: catalog.targets, tables, files },
        policy,
        vault,
        source,
        warnings: diagnostics,
        guest,
        confinement,
        relay,
        servers,
        modules,
        workers,
    })
}

fn check_roles(policy: &Policy, catalog: &Catalog, diagnostics: &mut Diagnostics) {
    // A rule with an error is missing from its role, and the tests would fail for that.
    if !diagnostics.has_errors() {
        policy.tests.iter().filter_map(failure_of).for_each(|failure| diagnostics.push(failure));
    }
    let key_files = policy.sessions.iter().filter_map(|session| session.stand_in_key_file.as_ref());
    for path in key_files.filter(|_| catalog.targets.iter().all(|target| target.name != BUZZ)) {
        diagnostics
            .push(Diagnostic::at(path, "a stand-in key needs a relay").help("add a [buzz] table"));
    }
}

/// For a reload. It does not open the key, and a running target keeps its ceiling.
pub(super) fn load_again(
    mut document: Document<'_>,
    baseline: &Baseline,
    waits: bool,
    diagnostics: &mut Diagnostics,
) -> Policy {
    let has_identity = document.has("identity");
    let (mut catalog, plan, switched_on) = take_modules(&mut document, diagnostics);
    for target in &mut catalog.targets {
        if let Some(running) = baseline.targets.iter().find(|running| running.name == target.name) {
            target.clone_from(running);
        }
    }
    let policy = Policy::read(document, &catalog, diagnostics);
    check_roles(&policy, &catalog, diagnostics);
    check_outputs(
        policy.sessions.iter().flat_map(SessionEntry::files),
        &baseline.files,
        diagnostics,
    );
    // Built only to be checked, so that the restart that they wait for will work.
    let mut parts = Parts {
        has_identity,
        limits: policy.limits,
        roles: policy.roles.clone(),
        plan,
        ..Parts::default()
    };
    for (entry, table, _) in switched_on.into_iter().filter(|_| waits) {
        (entry.build)(table, &mut parts, diagnostics);
    }
    policy
}

fn failure_of(test: &Test) -> Option<Diagnostic> {
    let outcome = match Engine::dry_run(&test.question, os::now()) {
        Ok(outcome) if outcome.decision() == test.expect => return None,
        Ok(outcome) => outcome,
        Err(refusal) => return Some(Diagnostic::new(Some(test.span.clone()), refusal.message)),
    };
    let name = test.name.as_ref().map_or("this test".into(), |name| format!("the test `{name}`"));
    let why = match &outcome.rule {
        Some(rule) => format!("the rule `{rule}` says {}", outcome.decision().as_str()),
        None if outcome.decision() == Effect::Allow => "it is allowed in some channels".into(),
        None => "no rule allows it".into(),
    };
    let message = format!("{name} failed: it expects {}, but {why}", test.expect.as_str());
    let failure = Diagnostic::new(Some(test.span.clone()), message);
    Some(if outcome.near_misses.is_empty() {
        failure
    } else {
        failure.help(outcome.near_misses.join(" "))
    })
}

/// Reads the roles and what they may name, without opening a key, a secret or the lock.
pub fn load_rules(path: &Path) -> Result<(Policy, Catalog), String> {
    let source = Source::read(path)?;
    let (mut document, mut diagnostics) = (Document::parse(&source)?, Diagnostics::default());
    let (catalog, ..) = take_modules(&mut document, &mut diagnostics);
    let policy = Policy::read(document, &catalog, &mut diagnostics);
    if diagnostics.has_errors() { Err(source.render(&diagnostics)) } else { Ok((policy, catalog)) }
}

/// Reads `[listen]` alone, so that asking a sidecar needs no access to the key.
fn read_listen<T>(
    source: &Source,
    pick: impl FnOnce(Listen) -> Result<T, Diagnostic>,
) -> Result<T, String> {
    let (mut document, mut diagnostics) = (Document::parse(source)?, Diagnostics::default());
    let listen = Listen::read(&mut document, &mut diagnostics);
    let picked = if diagnostics.has_errors() { None } else { diagnostics.ok(pick(listen)) };
    picked.ok_or_else(|| source.render(&diagnostics))
}

pub fn control_socket(path: &Path) -> Result<PathBuf, String> {
    let missing = Diagnostic::new(None, "the policy names no control socket")
        .help(r#"add control = "PATH" under [listen], and restart `serve`"#);
    read_listen(&Source::read(path)?, |listen| {
        listen.control.map(Spanned::into_inner).ok_or(missing)
    })
}

/// A sidecar goes on when its file breaks, so the default is tried then.
pub fn admin_address(path: &Path) -> Address {
    let admin_in = |source: Source| read_listen(&source, |listen| Ok(listen.admin));
    let named = Source::read(path)
        .and_then(admin_in)
        .or_else(|_| admin_in(Source::new(path, String::new())));
    named.unwrap_or(Listen::default().admin)
}
