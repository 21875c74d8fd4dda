//! The one loader. `check` and every command that serves call it, so they cannot disagree.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Extensions;
use toml::Spanned;

use super::approvals::{self, ApprovalSettings, Way};
use super::modules::{dialer, named_files};
use super::rules::Rules;
use super::state_folder::{JournalUse, StateFolder};
use super::{agent_settings::Agent, confinement::Confinement, parts::Parts};
use crate::domain::Address;
use crate::journal::Journal;
use crate::modules::{
    custody::{Custody, FileFolder},
    gateway::lock_path,
    network::Network,
};
use crate::os::Hardened;
use crate::policy::{
    Diagnostic, Diagnostics, Document, Fingerprint, Listen, NamedFile, Policy, Role, SecretSource,
    Source, TargetSchema, Upstream, check_outputs,
};
use crate::relay::RelaySettings;
use crate::server::{Host, Program, Target, agent};
use crate::vault::{ACTIVITY, AuditKey, BUZZ, Identity, Vault};

/// A policy without errors, its key, and its modules. Nothing is running yet.
pub struct Loaded {
    pub policy: Policy,
    pub agent: Agent,
    pub source: Source,
    pub warnings: Diagnostics,
    pub baseline: Baseline,
    /// The file of `--learn`.
    pub(super) learning: Option<PathBuf>,
    pub(super) identity: Option<Identity>,
    pub(super) state: StateFolder,
    journal_use: JournalUse,
    pub(super) confinement: Confinement,
    pub(super) parts: Parts,
    pub(super) built: Built,
}

/// What the modules have made.
pub struct Built {
    pub targets: Vec<Arc<dyn Target>>,
    pub handles: Extensions,
    pub approvals: ApprovalSettings,
    programs: Vec<Program>,
    journal: Journal,
}

/// What a reload needs to know of the policy that the sidecar started with.
#[derive(Clone)]
pub struct Baseline {
    pub(super) targets: Vec<Arc<TargetSchema>>,
    pub(super) tables: BTreeMap<String, Fingerprint>,
    /// The files that a new session's must not replace.
    pub(super) files: Vec<PathBuf>,
    pub(super) learns: bool,
}

/// How a command wants its policy loaded.
#[derive(Clone, Copy, Default)]
pub struct LoadOptions<'a> {
    /// A harness that only asks for an agent's models sets no key. The modules that need one stay off.
    pub has_harness: bool,
    pub learn: Option<&'a Path>,
}

impl Loaded {
    pub fn vault(&self) -> Option<&Vault> {
        self.parts.vault.as_deref()
    }

    /// Only `serve` has the sessions of `[sessions.*]`, and so the journal of their keys.
    #[must_use]
    pub fn for_serve(self) -> Self {
        Self { journal_use: JournalUse::Sessions, ..self }
    }

    pub(super) fn is_for_serve(&self) -> bool {
        matches!(self.journal_use, JournalUse::Sessions)
    }

    pub(super) fn open_state(&self) -> Result<(), String> {
        self.state.open(&self.built.journal, self.vault().map(Vault::public_key), self.journal_use)
    }

    /// Whether the policy has a key, and the harness has not set it.
    pub fn lacks_key(&self) -> bool {
        self.identity.is_some() && self.parts.vault.is_none()
    }

    pub(super) fn network(&self) -> Option<&Arc<Network>> {
        self.built.handles.get()
    }

    pub(super) fn custody(&self) -> Option<&Arc<Custody>> {
        self.built.handles.get()
    }

    /// Returns the targets that speak MCP, and that the role has an `allow` for.
    pub fn mcp_targets_of(&self, role: &Role) -> Vec<String> {
        let backends = self.built.targets.iter().filter_map(|target| Arc::clone(target).mcp());
        let names = backends.map(|backend| backend.options().name.to_owned());
        names.filter(|name| role.has_allow_for(name)).collect()
    }
}

/// An error is a finished report, ready to print.
pub fn load(path: &Path, learn: Option<&Path>, hardened: &Hardened) -> Result<Loaded, String> {
    load_source(Source::read(path)?, LoadOptions { has_harness: false, learn }, hardened)
}

pub fn load_source(
    source: Source,
    options: LoadOptions<'_>,
    hardened: &Hardened,
) -> Result<Loaded, String> {
    try_load(source, options, hardened).map_err(|refused| refused.0.render(&refused.1))
}

#[allow(clippy::result_large_err, reason = "it is called once, and only Windows passes the size")]
pub fn try_load(
    source: Source,
    LoadOptions { has_harness, learn }: LoadOptions<'_>,
    hardened: &Hardened,
) -> Result<Loaded, (Source, Diagnostics)> {
    let mut diagnostics = Diagnostics::default();
    let Some(document) = diagnostics.ok(Document::read(&source)) else {
        return Err((source, diagnostics));
    };
    let (mut named, tables) = (named_files(&document), document.fingerprints());
    // An agent that could write to it could choose its own rules.
    let learning = learn.map(|path| std::path::absolute(path).unwrap_or(path.into()));
    named.extend(learning.clone().map(|path| NamedFile { path, is_secret: true }));
    let mut rules = Rules::read(document, &[], learn.is_some(), &mut diagnostics);
    rules.check(&mut diagnostics);
    let has_key = !(has_harness && rules.identity.as_ref().is_some_and(Identity::lacks_key));
    let built = build(&mut rules, has_key.then_some(hardened), &mut diagnostics);
    let Some((parts, mut built)) = diagnostics.ok(built) else {
        return Err((source, diagnostics));
    };

    // A module may have read a secret from a file that it did not declare as one.
    let secrets = parts.secrets.sources();
    let is_login = |path: &Path| rules.state.logins().0.is_some_and(|it| path.starts_with(it));
    for path in secrets.iter().filter_map(SecretSource::file).filter(|path| !is_login(path)) {
        named.retain(|file| file.path != path);
        named.push(NamedFile { path: path.to_owned(), is_secret: true });
    }
    let mut confinement =
        Confinement::plan(&rules.policy, &rules.agent, &rules.state, &source, &named, has_harness);
    let programs = std::mem::take(&mut built.programs);
    confinement.add_servers(&rules.tables, programs, &secrets, &parts.launcher);
    confinement.requires_fence =
        built.handles.get().is_some_and(|it: &Arc<Network>| it.requires_fence());

    let reports_turns = rules.tables.has(ACTIVITY);
    let journal_use = if reports_turns { JournalUse::Turns } else { JournalUse::Nothing };
    let Rules { policy, agent, identity, state, catalog, .. } = rules;
    let own = [source.path().to_owned(), lock_path(source.folder())];
    let inputs: Vec<PathBuf> = named.into_iter().map(|file| file.path).chain(own).collect();
    let outputs = || policy.log.audit.iter().chain(&policy.listen.control);
    check_outputs(outputs().chain(policy.session_files()), &inputs, &mut diagnostics);
    if diagnostics.has_errors() {
        return Err((source, diagnostics));
    }
    let files = inputs.into_iter().chain(outputs().map(|path| path.get_ref().clone())).collect();
    let baseline = Baseline { targets: catalog.targets, tables, files, learns: catalog.learns };
    let warnings = diagnostics;
    Ok(Loaded {
        policy,
        agent,
        source,
        warnings,
        baseline,
        learning,
        identity,
        state,
        journal_use,
        confinement,
        parts,
        built,
    })
}

/// The second half of a load. Without `hardened` it does not open the key.
pub(super) fn build(
    rules: &mut Rules<'_>,
    hardened: Option<&Hardened>,
    diagnostics: &mut Diagnostics,
) -> Result<(Parts, Built), Diagnostic> {
    let Rules { policy, catalog, identity, tables, modules, handles, state, .. } = rules;
    let audit = policy.log.audit.clone().map(Spanned::into_inner);
    let dialer = diagnostics.or_default(dialer(tables));
    let mut parts =
        Parts::new((policy.limits, dialer), policy.roles.clone(), audit, &catalog.targets)?;
    if let Some(table) = tables.peek(BUZZ).filter(|_| !tables.has(Identity::TABLE)) {
        let missing = table.error("[buzz] needs a key to sign with");
        diagnostics.push(missing.help(r#"add an [identity] table with key = { file = "PATH" }"#));
    }
    // A harness without a key may have set no relay either.
    let is_wanted = hardened.is_some() || !identity.as_ref().is_some_and(Identity::lacks_key);
    let relay = tables.peek(BUZZ).filter(|_| is_wanted);
    let relay =
        relay.and_then(|table| RelaySettings::read(table, parts.dialer.clone(), diagnostics));
    if let Some((hardened, identity)) = hardened.zip(identity.as_ref()) {
        parts.open_vault(hardened, identity, relay, diagnostics);
    }
    let journal = Journal::default();
    handles.insert(journal.clone());
    handles.insert(state.logins());
    handles.insert(FileFolder(state.path().map_or_else(std::env::temp_dir, Path::to_owned)));
    let approvals = diagnostics.or_default(ApprovalSettings::read(tables));
    if approvals.goes(Way::Buzz) {
        handles.insert(parts.for_asking_in_chat());
    }
    let mut host = parts.host(tables, std::mem::take(handles), parts.launcher.clone(), diagnostics);
    // A proxy's URL that is kept outside the policy may hold a password.
    let proxy = tables.peek(Upstream::TABLE).and_then(|it| it.get("proxy")?.decode().ok());
    proxy.inspect(|source| drop(host.secret(source)));
    if let Some(place) = policy.log.audit_key.as_ref() {
        let text =
            host.secret(place)?.ok_or_else(|| Diagnostic::at(place, "a key is never optional"))?;
        let key = AuditKey::parse(&text)
            .map_err(|why| Diagnostic::at(place, format!("{} {why}", place.get_ref())))?;
        parts.recorder.key.get_or_init(|| key);
    }
    let mut targets = Vec::new();
    for module in modules {
        let built = module.build(tables.peek(module.table()), &mut host);
        targets.extend(host.diagnostics.ok(built).into_iter().flatten());
    }
    let Host { handles, programs, .. } = host;
    targets.iter().for_each(|target| target.check_rules(&policy.roles, diagnostics));
    let mut paths = HashSet::from([agent::SESSION_ROUTE]);
    for (path, _) in targets.iter().flat_map(|target| Arc::clone(target).routes()) {
        let taken = || Diagnostic::new(None, format!("two modules have the route {path}"));
        paths.insert(path).then_some(()).ok_or_else(taken)?;
    }
    Ok((parts, Built { targets, handles, approvals, programs, journal }))
}

/// Reads `[listen]` alone, so that asking a sidecar needs no access to the key.
fn read_listen(source: &Source) -> Result<Listen, String> {
    let mut diagnostics = Diagnostics::default();
    let listen = Listen::read(&mut Document::parse(source)?, &mut diagnostics);
    if diagnostics.has_errors() { Err(source.render(&diagnostics)) } else { Ok(listen) }
}

pub fn control_socket(path: &Path) -> Result<PathBuf, String> {
    let source = Source::read(path)?;
    let missing = Diagnostic::new(None, "the policy names no control socket")
        .help(r#"add control = "PATH" under [listen], and restart `serve`"#);
    read_listen(&source)?.control.map(Spanned::into_inner).ok_or(source.render(&missing.into()))
}

/// Returns the sockets at which questions may wait. It needs no access to the key.
pub fn approval_sockets(policy: Option<&Path>) -> Result<Vec<PathBuf>, String> {
    let Some(source) = policy.map(Source::read).transpose()? else {
        return Ok(approvals::sockets_in(&StateFolder::default()));
    };
    let state = StateFolder::of(&Document::parse(&source)?);
    let state = state.map_err(|error| source.render(&error.into()))?;
    let control = read_listen(&source)?.control.map(Spanned::into_inner);
    Ok(control.into_iter().chain(approvals::sockets_in(&state)).collect())
}

/// A sidecar goes on when its file breaks, so the default is tried then.
pub fn admin_address(path: &Path) -> Address {
    let named = Source::read(path).and_then(|source| read_listen(&source));
    named.or_else(|_| read_listen(&Source::new(path, String::new()))).unwrap_or_default().admin
}
