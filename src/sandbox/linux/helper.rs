//! What the helper process does, in order.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::{env, fs, process};

use serde::{Deserialize, Serialize};

use super::fence::{self, Outside};
use super::paths::{HardLinkedFiles, ResolvedPath};
use super::privileges::{self, FileRules};
use super::probe::{self, DecoyProcess, Layers};
use super::task::{Promise, Spec, Task};
use super::{filter, mounts, writes};
use crate::domain::text::printable;
use crate::sandbox::plan::Report;

/// The program's variables pass under this prefix, so that none of them acts on the helper.
pub const CARRIED_PREFIX: &str = "CARRIED_";

/// Why the helper could not confine itself. A dry run sends it in place of its report.
#[derive(Deserialize, Serialize)]
pub enum Error {
    /// No user namespace could be made. The other layers can still be tried.
    NoNamespace(String),
    /// No network namespace could be set up.
    NoFence(String),
    Other(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from((Error::NoNamespace(why) | Error::NoFence(why) | Error::Other(why)): Error) -> Self {
        Self::other(printable(&why))
    }
}

/// The helper's `main`. Returns `Some` error if the program to launch could not be executed.
pub fn run_helper(words: &[OsString]) -> io::Result<Option<io::Error>> {
    match Task::received()? {
        Task::Decoy => DecoyProcess::run().map(|()| None),
        Task::DryRun(spec) => {
            io::stdout().write_all(&serde_json::to_vec(&confine_self(&spec, true))?).map(|()| None)
        }
        Task::Launch(spec, promise) => launch(&spec, &promise, words).map(Some),
        Task::MakeSockets => fence::make_sockets().map(|()| None),
    }
}

fn launch(spec: &Spec, promise: &Promise, words: &[OsString]) -> io::Result<io::Error> {
    let (program, arguments) = words.split_first().ok_or_else(|| io::Error::other("no program"))?;
    let carried = env::vars_os().filter_map(|(name, value)| {
        let name = name.as_bytes().strip_prefix(CARRIED_PREFIX.as_bytes())?;
        Some((OsStr::from_bytes(name).to_owned(), value))
    });
    let mut command = process::Command::new(program);
    command.args(arguments).env_clear().envs(carried);
    if let Some(user) = spec.plan.user.as_deref().map(privileges::find_user).transpose()? {
        command.env("HOME", user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let report = confine_self(spec, false)?;
    let lower = report.findings.iter().find(|finding| finding.ceiling < promise.level);
    let broken = [
        lower.map(|it| (promise.level.as_str(), &it.reachable)),
        report.ways_out.first().filter(|_| promise.is_fenced).map(|it| ("fenced", &it.reachable)),
        report
            .open_to_writes
            .first()
            .filter(|_| promise.limits_writes)
            .map(|it| ("limited in its writes", &it.reachable)),
    ];
    match broken.into_iter().flatten().next() {
        Some((state, what)) => {
            Err(io::Error::other(format!("no longer {state}: it could reach {what}")))
        }
        None => Ok(command.exec()),
    }
}

fn confine_self(spec: &Spec, is_dry_run: bool) -> Result<Report, Error> {
    let Spec { plan, paths, no_namespace, no_fence, link } = spec;
    close_inherited_descriptors(*link)?;
    let linked = HardLinkedFiles::among(plan);
    let is_another_user =
        plan.user.as_deref().map(privileges::become_user).transpose()? == Some(true);
    let decoy = is_dry_run.then(DecoyProcess::start).transpose()?;
    let targets = ResolvedPath::all(plan, &linked);
    let mut report = Report { is_another_user, ..Report::default() };
    let mut layers = Layers {
        is_wanted: plan.confine,
        no_namespace: no_namespace.clone(),
        is_another_user,
        limits_writes: false,
    };
    let (mut rules, mut outside) = (FileRules::default(), None);
    if plan.confine && no_namespace.is_none() {
        mounts::enter_namespaces()
            .map_err(|error| Error::NoNamespace(format!("no user namespace: {error}")))?;
        if let Some(fence) = paths.isolation.fence.as_ref().filter(|_| no_fence.is_none()) {
            let entered = Outside::note().and_then(|it| fence::enter(fence, *link).map(|()| it));
            outside =
                Some(entered.map_err(|it| Error::NoFence(format!("no network namespace: {it}")))?);
        }
        layers.limits_writes = writes::limit_by_mounts(&paths.isolation)?;
        report.cautions = mounts::build(plan, paths, &targets)?;
        if let Some(outside) = &mut outside {
            report.cautions.extend(fence::cover_resolver(plan));
            report.cautions.extend(outside.shut_path_sockets(plan, paths, &mut rules));
        }
        report.has_namespace = true;
    } else {
        layers.no_namespace.get_or_insert_default();
    }
    // Also in the same folder as before, or relative paths would lead under the masks.
    env::set_current_dir(&paths.folder).map_err(|error| {
        let (folder, hint) = (paths.folder.display(), "may be hidden or closed to `agent.user`");
        io::Error::other(format!("cannot enter {folder}, which {hint}: {error}"))
    })?;
    if plan.confine {
        privileges::drop_permanently()?;
        // Whether these took effect is for the probe to say.
        // A read-only mount does not stop a write to a FIFO, so Landlock is wanted beside it.
        rules.writable = writes::landlock_paths(plan, &paths.isolation)
            .filter(|_| !(layers.limits_writes && plan.nested_sandboxes));
        let has_landlock =
            privileges::enter_landlock(plan.nested_sandboxes, &rules).unwrap_or(false);
        layers.limits_writes |= has_landlock && rules.writable.is_some();
        let _ = filter::install();
        if outside.is_some() {
            let _ = filter::install_for_fence();
        }
    }
    if paths.isolation.fence.is_some() {
        report.lacks_network_namespace = outside.is_none();
        report.ways_out =
            outside.map_or_else(|| vec![layers.no_fence(no_fence.as_deref())], Outside::probe);
    }
    report.open_to_writes = probe::writes(&layers, &paths.isolation, &targets);
    report.findings = probe::run(&layers, &targets, decoy);
    report.cautions.extend(targets.iter().filter_map(probe::caution_about));
    Ok(report)
}

fn close_inherited_descriptors(kept: Option<RawFd>) -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    // One of them was the listing's own, and is closed already.
    let unwanted = open.into_iter().filter(|number| *number > 2 && Some(*number) != kept);
    unwanted.for_each(|number| _ = nix::unistd::close(number));
    Ok(())
}
