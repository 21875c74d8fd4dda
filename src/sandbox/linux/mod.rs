//! Confinement. The helper, a fresh and single-threaded copy of this program, hides files, drops
//! privileges and filters system calls. It then tests from inside what is still reachable, and
//! either reports that or executes the program that was to be started.

mod ancestors;
mod fence;
mod filter;
mod helper;
mod masks;
mod mounts;
mod paths;
mod placeholder;
mod privileges;
mod probe;
mod remount;
mod scratch;
mod ssh;
mod streams;
mod task;
mod writes;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::{io, process::Stdio};

use tokio::process::Command;

pub use ancestors::{ancestors_arguments, parents_files};
pub use fence::FenceLink;
pub use helper::run_helper;
pub use placeholder::{Placeholder, prepare_folder};
pub use scratch::share_scratch;
pub use streams::Streams;
pub use writes::check_links;

use super::plan::{Isolation, Plan, ProgramPaths, Report};
use helper::{CARRIED_PREFIX, Error};
use task::{Promise, Spec, Task};

/// Has a helper confine itself and report, with each namespace or failing that without it.
pub fn dry_run(plan: &Plan, paths: &ProgramPaths) -> io::Result<Report> {
    let mut spec = Spec::new(plan, paths);
    loop {
        let output = Task::DryRun(spec.clone()).command()?.stdin(Stdio::null()).output()?;
        let (status, tries_fence) =
            (output.status, paths.isolation.fence.is_some() && spec.no_fence.is_none());
        let outcome = serde_json::from_slice(&output.stdout).unwrap_or(match status.signal() {
            // A seccomp filter around us may kill whoever asks for a namespace.
            Some(_) if tries_fence => Err(Error::NoFence(status.to_string())),
            Some(_) => Err(Error::NoNamespace(status.to_string())),
            None => Err(Error::Other(status.to_string())),
        });
        match outcome {
            Err(Error::NoFence(why)) if tries_fence => spec.no_fence = Some(why),
            Err(Error::NoNamespace(why)) if spec.no_namespace.is_none() => {
                spec.no_namespace = Some(why)
            }
            outcome => return Ok(outcome?),
        }
    }
}

/// Returns a command that runs the same program, confined. Its streams are yet to be set.
pub fn wrap(
    plan: &Plan,
    dry_run: &Report,
    command: Command,
    isolation: Isolation,
) -> io::Result<(Command, Option<FenceLink>)> {
    if !plan.confine && plan.user.is_none() {
        return Ok((command, None));
    }
    let fence = isolation.fence.as_ref().filter(|_| !dry_run.lacks_network_namespace);
    let (link, helpers_end) = fence.map(FenceLink::new).transpose()?.unzip();
    let command = command.as_std();
    let spec = Spec {
        no_namespace: (!dry_run.has_namespace).then(String::new),
        no_fence: link.is_none().then(String::new),
        link: helpers_end.as_ref().map(std::os::fd::AsRawFd::as_raw_fd),
        ..Spec::new(plan, &ProgramPaths::of(command)?.isolated(isolation))
    };
    let (is_fenced, limits_writes) =
        (dry_run.ways_out.is_empty(), dry_run.open_to_writes.is_empty());
    let promise = Promise { level: dry_run.level(), is_fenced, limits_writes };
    let mut helper = Task::Launch(spec, promise).command()?;
    helper.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs().filter_map(|(name, value)| Some((name, value?))) {
        helper.env([OsStr::new(CARRIED_PREFIX), name].join(OsStr::new("")), value);
    }
    helpers_end.into_iter().for_each(|end| fence::hand_down(end, &mut helper));
    Ok((helper.into(), link))
}
