//! Confinement. A fresh, single-threaded copy of this program shuts itself in, looks at what it
//! can still reach, and then reports that or becomes the program that was to be started.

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

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{self, Stdio};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use tokio::process::Command;

pub use ancestors::{ancestors_arguments, parents_files};
pub use paths::prepare_folder;
pub use streams::Streams;

use super::plan::{Plan, Report, Site};
use crate::domain::Level;
use paths::{Linked, Target};
use probe::{Layers, Witness};

const ORDER: &str = "KEYSTILE_CONFINE";
/// The program's variables pass under other names, so that none of them acts on the helper.
const CARRIED: &str = "CARRIED_";

#[derive(Deserialize, Serialize)]
enum Order {
    Witness,
    Rehearse(Setting),
    /// Only at this level or above.
    Launch(Setting, Level),
}

#[derive(Deserialize, Serialize)]
struct Setting {
    plan: Plan,
    site: Site,
    /// Why a namespace is not to be tried. A failed try cannot be undone.
    no_namespace: Option<String>,
}

/// The running image: its file may have been replaced since we started.
fn helper(order: &Order) -> io::Result<process::Command> {
    let mut helper = process::Command::new("/proc/self/exe");
    helper
        .arg0("keystile")
        .args(["confine", "--"])
        .env_clear()
        .env(ORDER, serde_json::to_string(order)?);
    Ok(helper)
}

pub fn dry_run(plan: &Plan, site: &Site) -> io::Result<Report> {
    let attempt = |no_namespace| -> io::Result<Result<Report, String>> {
        let setting =
            Setting { plan: plan.clone(), site: scratch::narrow(plan, site), no_namespace };
        let output = helper(&Order::Rehearse(setting))?.stdin(Stdio::null()).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let why = complaint
            .trim()
            .strip_prefix("error: ")
            .map_or(output.status.to_string(), str::to_owned);
        Ok(serde_json::from_slice(&output.stdout).map_err(|_| why))
    };
    match attempt(None)? {
        Err(why) if why.starts_with(mounts::NO_NAMESPACE) || why.starts_with("signal") => {
            attempt(Some(why))?
        }
        outcome => outcome,
    }
    .map_err(io::Error::other)
}

/// The same program, arguments, folder and variables. Its streams are yet to be set.
pub fn wrap(plan: &Plan, rehearsed: &Report, command: Command) -> io::Result<Command> {
    if !plan.confine && plan.user.is_none() {
        return Ok(command);
    }
    let (command, no_namespace) = (command.as_std(), (!rehearsed.has_namespace).then(String::new));
    let setting = Setting {
        plan: plan.clone(),
        site: scratch::narrow(plan, &Site::of(command)?),
        no_namespace,
    };
    let mut helper = helper(&Order::Launch(setting, rehearsed.level()))?;
    helper.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs().filter_map(|(name, value)| Some((name, value?))) {
        helper.env([OsStr::new(CARRIED), name].join(OsStr::new("")), value);
    }
    Ok(helper.into())
}

/// The helper's whole life. It gives why the program could not be started, if that is what failed.
pub fn run_helper(words: &[OsString]) -> io::Result<Option<io::Error>> {
    let order = env::var(ORDER).ok().and_then(|text| serde_json::from_str(&text).ok());
    match order.ok_or_else(|| io::Error::other("this command is for Keystile's own use"))? {
        Order::Witness => Witness::stand().map(|()| None),
        Order::Rehearse(setting) => {
            let report = shut_in(&setting, true)?;
            io::stdout().write_all(&serde_json::to_vec(&report)?).map(|()| None)
        }
        Order::Launch(setting, level) => launch(&setting, level, words).map(Some),
    }
}

fn launch(setting: &Setting, promised: Level, words: &[OsString]) -> io::Result<io::Error> {
    let (program, arguments) = words.split_first().ok_or_else(|| io::Error::other("no program"))?;
    let carried = env::vars_os().filter_map(|(name, value)| {
        Some((
            OsStr::from_bytes(name.as_bytes().strip_prefix(CARRIED.as_bytes())?).to_owned(),
            value,
        ))
    });
    let mut command = process::Command::new(program);
    command.args(arguments).env_clear().envs(carried);
    if let Some(user) = setting.plan.user.as_deref().map(privileges::find_user).transpose()? {
        command.env("HOME", user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let report = shut_in(setting, false)?;
    match report.findings.iter().find(|finding| finding.ceiling < promised) {
        Some(new) => {
            Err(io::Error::other(format!("no longer {promised}: it could reach {}", new.reachable)))
        }
        None => Ok(command.exec()),
    }
}

fn shut_in(setting: &Setting, is_rehearsal: bool) -> io::Result<Report> {
    let Setting { plan, site, no_namespace } = setting;
    close_inherited_descriptors()?;
    let linked = Linked::among(plan);
    let is_another_user =
        plan.user.as_deref().map(privileges::become_user).transpose()? == Some(true);
    let witness = is_rehearsal.then(Witness::start).transpose()?;
    let targets = Target::all(plan, &linked);
    let mut report = Report { is_another_user, ..Report::default() };
    let mut layers =
        Layers { is_wanted: plan.confine, no_namespace: no_namespace.clone(), is_another_user };
    if plan.confine && no_namespace.is_none() {
        report.cautions = mounts::build(plan, site, &targets)?;
        report.has_namespace = true;
    } else {
        layers.no_namespace.get_or_insert_default();
    }
    // Also in the same folder as before, or relative paths would lead under the covers.
    env::set_current_dir(&site.folder).map_err(|error| {
        let folder = site.folder.display();
        io::Error::other(format!(
            "cannot enter {folder}, which may be hidden or closed to `agent.user`: {error}"
        ))
    })?;
    if plan.confine {
        privileges::give_up()?;
        // Whether these took effect is for the probe to say.
        let _ = privileges::enter_landlock(plan.nested_sandboxes);
        let _ = filter::install();
    }
    report.findings = probe::look(&layers, &targets, witness);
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
