//! What to keep from the programs that we start, and saying how well that works.

use std::{env, path::PathBuf, sync::Arc};

use toml::Spanned;

use super::agent_settings::{Agent, AgentPath};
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
use crate::policy::{Document, NamedFile, Policy, SecretSource, Source};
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
        let is_confined = Self::is_for_servers(tables);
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
        let mut guarded = Vec::new();
        let mut guard = |guard, counts, paths: Vec<PathBuf>| {
            let lasting = paths.into_iter().filter_map(files::lasting_name);
            guarded.extend(lasting.map(|path| Guarded { path: path.into(), guard, counts }));
        };
        let paths = |is_secret| {
            named.iter().filter(|it| it.is_secret == is_secret).map(|it| it.path.clone()).collect()
        };
        let resolved = |all: &[AgentPath]| Vec::from_iter(all.iter().map(|it| it.resolve(source)));
        let stores = Vec::from_iter(acp::desktop_store().into_iter().chain(state.hidden()));
        guard(Guard::Hidden, true, paths(true));
        guard(Guard::HiddenFolder, true, [resolved(&agent.hide), stores.clone()].concat());
        guard(Guard::Listed, false, resolved(&agent.read_only));
        guard(Guard::HiddenFolder, true, acp::desktop_keyring());
        guard(Guard::Socket, true, owned(&policy.listen.control));
        guard(Guard::ReadOnly, true, paths(false));
        if source.path().is_absolute() {
            let lock = Some(lock_path(source.folder())).filter(|lock| lock.exists());
            guard(Guard::ReadOnly, true, lock.into_iter().chain([source.path().into()]).collect());
        }
        guard(Guard::Program, true, own_names());
        guard(Guard::ReadOnly, false, owned(&policy.log.audit));
        guard(Guard::Hidden, false, owned(policy.session_files()));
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
        };
        let (sandbox, min_level) = (Arc::new(Sandbox::new(plan)), agent.min_level);
        let (missing, (requires_fence, fences_agent, programs, exposed)) =
            (MissingPaths::new(agent, source, stores), Default::default());
        Self { sandbox, min_level, requires_fence, missing, fences_agent, programs, exposed }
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
