//! What to keep from the programs that we start, and saying how well that works.

use std::{env, fs, path::PathBuf, sync::Arc, time::SystemTime};

use tempfile::TempDir;
use toml::Spanned;

use super::agent_settings::Agent;
use super::{
    missing_paths::{MissingPaths, Prepared},
    protection::Protection,
    state_folder::StateFolder,
};
use crate::domain::Level;
use crate::modules::acp;
use crate::modules::gateway::{SERVERS, lock_path};
use crate::modules::network::{APIS, NETWORK};
use crate::os::files;
use crate::policy::{AgentPath, Document, NamedFile, Policy, SecretSource, Source};
use crate::sandbox::plan::{Finding, Guard, Guarded, Plan, ProgramPaths, Report, find_program};
use crate::sandbox::{CAN_CONFINE, Sandbox, confine};
use crate::server::{Launcher, Program};
use crate::vault::{Identity, Vault};

const UNCONFINED_REMEDY: &str = match CAN_CONFINE {
    true => "add an [agent] table, even an empty one, so that servers are confined",
    false => "run only servers that you trust with it, since this system cannot confine them",
};

pub struct Confinement {
    pub sandbox: Arc<Sandbox>,
    min_level: Level,
    pub requires_fence: bool,
    missing: MissingPaths,
    /// `None` until an agent is added.
    pub fences_agent: Option<bool>,
    pub programs: Vec<ProgramPaths>,
    /// What the servers that run unconfined could read.
    exposed: Vec<Finding>,
    confines_servers: bool,
    has_servers: bool,
    /// When each hidden file was made. One that is replaced loses its cover in what already runs.
    hidden_since: Vec<Option<SystemTime>>,
}

impl Confinement {
    /// A gateway alone leaves its servers as they are, unless the policy says how to confine them.
    pub fn is_for_servers(document: &Document<'_>) -> bool {
        let servers =
            document.peek(SERVERS).and_then(|it| it.into_named().ok()).unwrap_or_default();
        [Identity::TABLE, Agent::TABLE, NETWORK, APIS].into_iter().any(|name| document.has(name))
            || servers.iter().any(|(_, server)| server.get("hosts").is_some())
    }

    pub fn add_agent(&mut self, paths: ProgramPaths) {
        self.fences_agent = Some(paths.isolation.fence.is_some());
        self.programs.push(paths);
    }

    /// Settles how the modules' programs are started, and makes the level cover them.
    pub fn add_servers(
        &mut self,
        tables: &Document<'_>,
        servers: Vec<Program>,
        secrets: &[SecretSource],
        launcher: &Launcher,
    ) {
        self.confines_servers |= Self::is_for_servers(tables);
        self.has_servers = !servers.is_empty();
        let is_confined = self.confines_servers;
        launcher.settle(is_confined.then(|| Arc::clone(&self.sandbox)));
        for Program { name, paths, secrets: own } in servers {
            match secrets.iter().find(|secret| !own.contains(secret)) {
                _ if is_confined => self.programs.push(paths),
                Some(secret) => self.exposed.push(Finding {
                    ceiling: Level::Scrubbed,
                    reachable: format!("{secret}, to the server `{name}`, which is not confined"),
                    remedy: UNCONFINED_REMEDY.into(),
                }),
                None => {}
            }
        }
    }

    /// Changes nothing and starts nothing, since `check` calls it too.
    pub fn plan(
        policy: &Policy,
        agent: &Agent,
        state: &StateFolder,
        source: &Source,
        named: &[NamedFile],
        has_harness: bool,
    ) -> Self {
        let resolved = |all: &[AgentPath]| Vec::from_iter(all.iter().map(|it| it.resolve(source)));
        let stores = Vec::from_iter(acp::desktop_store().into_iter().chain(state.hidden()));
        let mut guarded = guards_for_files(policy, source, named);
        guarded.extend(
            guards(Guard::HiddenFolder, true, resolved(&agent.hide))
                .map(|it| Guarded { may_reveal: true, ..it }),
        );
        let mut guard = |guard, counts, paths| guarded.extend(guards(guard, counts, paths));
        guard(Guard::HiddenFolder, true, [stores.clone(), acp::desktop_keyring()].concat());
        guard(Guard::Listed, false, resolved(&agent.read_only));
        guard(Guard::Socket, true, owned(&policy.listen.control));
        guard(Guard::Program, true, own_names());
        guard(Guard::ReadOnly, false, owned(&policy.log.audit));
        if has_harness {
            // It is given the key at each start, and at debug level it logs the key.
            let (program, logs) = confine::parents_files();
            guard(Guard::Program, false, program.into_iter().collect());
            guard(Guard::Hidden, false, logs);
        }
        let plan = Plan {
            confine: agent.confine,
            user: agent.user.as_ref().map(|user| user.0.clone()),
            nested_sandboxes: agent.nested_sandboxes,
            guarded,
            scratch: std::path::absolute(env::temp_dir()).unwrap_or_default().into(),
            key_folder_prefixes: acp::KEY_FOLDER_PREFIXES.map(str::to_owned).into(),
            shared_scratch: None,
        };
        Self::new(plan, agent.min_level, MissingPaths::new(agent, source, stores))
    }

    fn new(plan: Plan, min_level: Level, missing: MissingPaths) -> Self {
        let (requires_fence, fences_agent, programs, exposed, confines_servers, has_servers) =
            Default::default();
        let hidden_since = hidden_since(&plan);
        let sandbox = Arc::new(Sandbox::new(plan));
        Self {
            hidden_since,
            sandbox,
            min_level,
            requires_fence,
            missing,
            fences_agent,
            programs,
            exposed,
            confines_servers,
            has_servers,
        }
    }

    /// Returns one with no programs yet, which also guards the files of a reloaded policy, and its launcher.
    pub fn for_reload(
        &self,
        policy: &Policy,
        tables: &Document<'_>,
        named: &[NamedFile],
    ) -> (Self, Launcher) {
        let (mut plan, mut new) =
            (self.sandbox.plan.clone(), guards_for_files(policy, tables.source(), named));
        new.retain(|it| !plan.guarded.contains(it));
        plan.guarded.extend(new);
        let is_stricter = match self.confines_servers {
            true => plan.confine && hidden_since(&plan) != self.hidden_since,
            false => Self::is_for_servers(tables),
        };
        let fresh = Self::new(plan, self.min_level, self.missing.clone());
        let next = Self {
            requires_fence: self.requires_fence,
            confines_servers: self.confines_servers,
            ..fresh
        };
        (next, Launcher::for_reload(is_stricter))
    }

    /// Gives one agent and its servers a temporary folder in common, so that they can hand files over.
    /// Keep the result until they have ended.
    pub fn share_scratch(&self, launcher: &Launcher) -> Option<TempDir> {
        let (plan, has_agent) = (&self.sandbox.plan, self.fences_agent.is_some());
        let is_needed = plan.confine && self.has_servers && (has_agent || self.confines_servers);
        let (folder, shared) =
            is_needed.then(|| confine::share_scratch(plan, &self.programs).ok())??;
        // What runs outside the confinement knows the folder only by its real path.
        if !(has_agent && self.confines_servers) {
            launcher.use_temporary_folder(shared.folder.clone());
        } else if env::var_os("TMPDIR").is_some() {
            launcher.use_temporary_folder(plan.scratch.clone());
        }
        if has_agent {
            self.sandbox.shared_scratch.get_or_init(|| shared);
        }
        Some(folder)
    }

    /// Returns `None` if there is nothing to measure.
    pub fn probe(&self, vault: Option<&Vault>) -> Result<Option<Protection>, String> {
        let mut report = match (self.programs.as_slice(), self.exposed.as_slice()) {
            ([], []) => return Ok(None),
            ([], _) => Report::default(),
            (all, _) => {
                self.sandbox.dry_run(all).map_err(|why| format!("cannot confine: {why}"))?
            }
        };
        report.findings.extend_from_slice(&self.exposed);
        report.findings.extend(key_on_a_command_line(vault));
        let wants_fence = self.programs.iter().any(|it| it.isolation.fence.is_some());
        Ok(Some(Protection::of(&report, wants_fence)))
    }

    /// Makes the missing folders that a launch needs. Keep the result until that has ended.
    pub fn prepare_paths(&self) -> Prepared {
        let launches = self.sandbox.plan.confine && !self.programs.is_empty();
        if launches {
            self.missing.prepare(self.fences_agent.is_some())
        } else {
            Prepared::default()
        }
    }

    /// Probes, logs what it found, and holds that to the policy.
    pub fn measure(&self, vault: Option<&Vault>) -> Result<Option<Protection>, String> {
        let protection = self.probe(vault)?;
        protection.iter().try_for_each(|it| {
            it.enforce(self.min_level, self.requires_fence, self.fences_agent == Some(true))
        })?;
        Ok(protection)
    }
}

fn hidden_since(plan: &Plan) -> Vec<Option<SystemTime>> {
    let made =
        |it: &Guarded| fs::metadata(&it.path).and_then(|it| it.created().or(it.modified())).ok();
    plan.guarded.iter().filter(|it| it.guard == Guard::Hidden && it.counts).map(made).collect()
}

fn guards(guard: Guard, counts: bool, paths: Vec<PathBuf>) -> impl Iterator<Item = Guarded> {
    let lasting = paths.into_iter().filter_map(files::lasting_name);
    lasting.map(move |path| Guarded { path: path.into(), guard, counts, may_reveal: false })
}

/// Returns the guards that a reload can add to.
fn guards_for_files(policy: &Policy, source: &Source, named: &[NamedFile]) -> Vec<Guarded> {
    let paths = |is_secret| {
        Vec::from_iter(
            named.iter().filter(|it| it.is_secret == is_secret).map(|it| it.path.clone()),
        )
    };
    let mut read_only = paths(false);
    if source.path().is_absolute() {
        read_only.extend(
            Some(lock_path(source.folder()))
                .filter(|lock| lock.exists())
                .into_iter()
                .chain([source.path().into()]),
        );
    }
    let tokens = guards(Guard::Hidden, false, owned(policy.session_files()));
    guards(Guard::Hidden, true, paths(true))
        .chain(guards(Guard::ReadOnly, true, read_only))
        .chain(tokens)
        .collect()
}

fn owned<'a>(paths: impl IntoIterator<Item = &'a Spanned<PathBuf>>) -> Vec<PathBuf> {
    paths.into_iter().map(|path| path.get_ref().clone()).collect()
}

/// Returns the file that is running, and the name by which it was started, which may be a link.
fn own_names() -> Vec<PathBuf> {
    let folder = env::current_dir().unwrap_or_default();
    let search = env::var_os("PATH");
    let started_as =
        env::args_os().next().and_then(|name| find_program(&name, search.as_deref(), &folder));
    let running = env::current_exe().ok();
    let is_us = |path: &PathBuf| path.canonicalize().ok() == running;
    started_as.filter(is_us).into_iter().chain(running.clone()).collect()
}

fn key_on_a_command_line(vault: Option<&Vault>) -> Option<Finding> {
    let holds_key = |word: &String| {
        word.split('=').next() == Some(acp::KEY_FLAG)
            || vault.is_some_and(|vault| vault.key_appears_in(word.as_bytes()))
    };
    confine::ancestors_arguments().iter().flatten().any(holds_key).then(|| Finding {
        ceiling: Level::Shielded,
        reachable: "a key on the command line of a process that started Keystile".into(),
        remedy: "give that process the key in a variable".into(),
    })
}
