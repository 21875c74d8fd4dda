//! Confinement. The helper, a fresh and single-threaded copy of this program, hides files, drops
//! privileges and filters system calls. It then tests from inside what is still reachable, and
//! either reports that or executes the program that was to be started.

mod ancestors;
mod filter;
mod masks;
mod mounts;
mod paths;
mod privileges;
mod probe;
mod scratch;
mod ssh;
mod streams;
mod task;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Stdio};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use tokio::process::Command;

pub use ancestors::{ancestors_arguments, parents_files};
pub use paths::prepare_folder;
pub use streams::Streams;

use super::plan::{Plan, ProgramPaths, Report};
use crate::domain::{Level, text::printable};
use paths::{HardLinkedFiles, ResolvedPath};
use probe::{DecoyProcess, Layers};
use task::{Spec, Task};

/// The program's variables pass under this prefix, so that none of them acts on the helper.
const CARRIED_PREFIX: &str = "CARRIED_";

/// Why the helper could not confine itself. A dry run sends it in place of its report.
#[derive(Deserialize, Serialize)]
enum Error {
    /// No user namespace could be made. The other layers can still be tried.
    NoNamespace(String),
    Other(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from((Error::NoNamespace(why) | Error::Other(why)): Error) -> Self {
        Self::other(printable(&why))
    }
}

/// Has a helper confine itself and report, with a user namespace or failing that without one.
pub fn dry_run(plan: &Plan, paths: &ProgramPaths) -> io::Result<Report> {
    let attempt = |no_namespace| -> Result<Report, Error> {
        let spec = Spec::new(plan, paths, no_namespace);
        let output = Task::DryRun(spec).command()?.stdin(Stdio::null()).output()?;
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| match output.status.signal() {
            // A seccomp filter around us may kill whoever asks for a namespace.
            Some(_) => Err(Error::NoNamespace(output.status.to_string())),
            None => Err(Error::Other(output.status.to_string())),
        })
    };
    match attempt(None) {
        Err(Error::NoNamespace(why)) => Ok(attempt(Some(why))?),
        outcome => Ok(outcome?),
    }
}

/// Returns a command that runs the same program, confined. Its streams are yet to be set.
pub fn wrap(plan: &Plan, dry_run: &Report, command: Command) -> io::Result<Command> {
    if !plan.confine && plan.user.is_none() {
        return Ok(command);
    }
    let (command, no_namespace) = (command.as_std(), (!dry_run.has_namespace).then(String::new));
    let spec = Spec::new(plan, &ProgramPaths::of(command)?, no_namespace);
    let mut helper = Task::Launch(spec, dry_run.level()).command()?;
    helper.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs().filter_map(|(name, value)| Some((name, value?))) {
        helper.env([OsStr::new(CARRIED_PREFIX), name].join(OsStr::new("")), value);
    }
    Ok(helper.into())
}

/// The helper's `main`. Returns `Some` error if the program to launch could not be executed.
pub fn run_helper(words: &[OsString]) -> io::Result<Option<io::Error>> {
    match Task::received()? {
        Task::Decoy => DecoyProcess::run().map(|()| None),
        Task::DryRun(spec) => {
            io::stdout().write_all(&serde_json::to_vec(&confine_self(&spec, true))?).map(|()| None)
        }
        Task::Launch(spec, level) => launch(&spec, level, words).map(Some),
    }
}

fn launch(spec: &Spec, promised: Level, words: &[OsString]) -> io::Result<io::Error> {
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
    let Some(new) = report.findings.iter().find(|finding| finding.ceiling < promised) else {
        return Ok(command.exec());
    };
    Err(io::Error::other(format!("no longer {promised}: it could reach {}", new.reachable)))
}

fn confine_self(spec: &Spec, is_dry_run: bool) -> Result<Report, Error> {
    let Spec { plan, paths, no_namespace } = spec;
    close_inherited_descriptors()?;
    let linked = HardLinkedFiles::among(plan);
    let is_another_user =
        plan.user.as_deref().map(privileges::become_user).transpose()? == Some(true);
    let decoy = is_dry_run.then(DecoyProcess::start).transpose()?;
    let targets = ResolvedPath::all(plan, &linked);
    let mut report = Report { is_another_user, ..Report::default() };
    let mut layers =
        Layers { is_wanted: plan.confine, no_namespace: no_namespace.clone(), is_another_user };
    if plan.confine && no_namespace.is_none() {
        mounts::enter_namespaces()
            .map_err(|error| Error::NoNamespace(format!("no user namespace: {error}")))?;
        report.cautions = mounts::build(plan, paths, &targets)?;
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
        let _ = privileges::enter_landlock(plan.nested_sandboxes);
        let _ = filter::install();
    }
    report.findings = probe::run(&layers, &targets, decoy);
    report.cautions.extend(targets.iter().filter_map(probe::caution_about));
    Ok(report)
}

fn close_inherited_descriptors() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    // One of them was the listing's own, and is closed already.
    open.into_iter().filter(|number| *number > 2).for_each(|number| _ = nix::unistd::close(number));
    Ok(())
}
