//! The one loader. `check` and every command that serves call it, so they cannot disagree.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::process::Command;

use super::confinement::Confinement;
use super::registry::{Entry, MODULES, Parts, Worker};
use crate::egress::child;
use crate::engine::Engine;
use crate::modules::Mounted;
use crate::modules::capture::{GuestEnd, LINK, Plan};
use crate::modules::gateway::{self, SERVERS, pin::Lock};
use crate::os::plan::Site;
use crate::os::{self, Cage, Hardened};
use crate::policy::{
    Catalog, Diagnostic, Diagnostics, Document, Effect, Listen, Offer, Policy, Role, Source, Table,
    Test,
};
use crate::vault::{ACTIVITY, BUZZ, Vault};

/// A policy without errors, its key, and its modules. Nothing is running yet.
pub struct Loaded {
    pub policy: Policy,
    pub vault: Option<Arc<Vault>>,
    pub source: Source,
    pub warnings: Diagnostics,
    pub guest: Option<Arc<GuestEnd>>,
    pub(super) confinement: Confinement,
    pub(super) servers: Vec<Arc<gateway::Settings>>,
    pub(super) modules: Vec<Mounted>,
    pub(super) workers: Vec<Worker>,
}

impl Loaded {
    /// For a command that is to be started, so that the level is measured where that runs too.
    pub fn cage_for(&mut self, command: &Command) -> io::Result<Arc<Cage>> {
        self.confinement.sites.push(Site::of(command.as_std())?);
        Ok(Arc::clone(&self.confinement.cage))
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

/// A module's entry and table, and the names of its targets.
type SwitchedOn<'s> = (&'static Entry, Table<'s>, Vec<String>);

fn take_modules<'s>(
    document: &mut Document<'s>,
    found: &mut Diagnostics,
) -> (Catalog, Plan, Vec<SwitchedOn<'s>>) {
    let plan = Plan::read(document.peek(SERVERS), document.peek(LINK), found);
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
    let (mut document, mut found) = (Document::parse(&source)?, Diagnostics::default());
    let named_files = document.named_files();
    let (catalog, plan, mut switched_on) = take_modules(&mut document, &mut found);

    let (has_identity, confines_servers) =
        (document.has("identity"), Confinement::is_for_servers(&document));
    let policy = Policy::read(document, &catalog, &mut found);
    // A rule with an error is missing from its role, and the tests would fail for that.
    if !found.has_errors() {
        policy.tests.iter().filter_map(failure_of).for_each(|failure| found.push(failure));
    }
    let key_files = policy.sessions.iter().filter_map(|session| session.stand_in_key_file.as_ref());
    for path in key_files.filter(|_| catalog.targets.iter().all(|target| target.name != BUZZ)) {
        found.push(Diagnostic::at(path, "a stand-in key needs a relay").help("add a [buzz] table"));
    }
    let mut identity = policy.identity.as_ref();
    if identity.take_if(|it| has_harness && it.key.get_ref().is_unset_variable()).is_some() {
        switched_on.retain(|(entry, ..)| ![BUZZ, ACTIVITY].contains(&entry.table));
    }
    let vault = identity.and_then(|identity| Vault::open(hardened, identity, &mut found));
    let (vault, limits, roles) = (vault.map(Arc::new), policy.limits, policy.roles.clone());
    let mut confinement = Confinement::plan(&policy, &source, named_files, has_harness);
    let cage = confines_servers.then(|| Arc::clone(&confinement.cage));
    let mut parts = Parts { has_identity, vault, cage, limits, roles, plan, ..Parts::default() };
    let mut modules = Vec::new();
    for (entry, table, targets) in switched_on {
        let module = (entry.build)(table, &mut parts, &mut found);
        modules.extend(module.map(|module| Mounted { targets, module }));
    }

    let Parts { vault, servers, guest, workers, .. } = parts;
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
    policy.check_outputs(&inputs, &mut found);
    if found.has_errors() {
        return Err(source.render(&found));
    }
    Ok(Loaded {
        policy,
        vault,
        source,
        warnings: found,
        guest,
        confinement,
        servers,
        modules,
        workers,
    })
}

fn failure_of(test: &Test) -> Option<Diagnostic> {
    let outcome = match Engine::rehearse(&test.question, os::now()) {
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
    let (mut document, mut found) = (Document::parse(&source)?, Diagnostics::default());
    let (catalog, ..) = take_modules(&mut document, &mut found);
    let policy = Policy::read(document, &catalog, &mut found);
    if found.has_errors() { Err(source.render(&found)) } else { Ok((policy, catalog)) }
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
