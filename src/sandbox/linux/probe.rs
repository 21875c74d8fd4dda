//! Trying, from inside, what the agent would try. Nothing is read, and nothing is changed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use rustix::fs::{Access, AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::process::{
    DumpableBehavior, Resource, getppid, getrlimit, prlimit, set_dumpable_behavior,
    test_kill_process,
};

use super::mounts::NAMESPACE_LIMIT;
use super::paths::{PathStep, ResolvedPath, could_change, is_ours, may};
use super::{privileges::drop_capabilities, task::Task};
use crate::domain::Level;
use crate::sandbox::plan::{Finding, Gap, Guard, Isolation};

const NAMESPACE_HINT: &str = "on Ubuntu with an AppArmor profile for Keystile, and in a container \
    with a seccomp profile that allows `unshare`; or use `serve` behind firewall rules, as in a pod";

/// An ordinary process of the agent's user, outside its confinement, as the harness is.
pub struct DecoyProcess(Child);

impl DecoyProcess {
    pub fn start() -> io::Result<Self> {
        let mut command = Task::Decoy.command()?;
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        child.stdout.take().map(|mut ready| ready.read_exact(&mut [0])).transpose()?;
        Ok(Self(child))
    }

    pub fn run() -> io::Result<()> {
        // Or root's capabilities would shield it, which another of root's agents does not have.
        drop_capabilities()?;
        set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        io::stdout().write_all(b"\n")?;
        io::stdin().read_to_end(&mut Vec::new()).map(drop)
    }

    fn can_be_read(mut self) -> bool {
        let opens = |name| File::open(format!("/proc/{}/{name}", self.0.id())).is_ok();
        let is_open = ["environ", "mem"].into_iter().any(opens);
        let _ = self.0.wait();
        is_open
    }
}

/// What was tried, so that a finding can say what would close it.
pub struct Layers {
    pub is_wanted: bool,
    pub no_namespace: Option<String>,
    pub is_another_user: bool,
    pub limits_writes: bool,
}

impl Layers {
    fn finding(&self, ceiling: Level, reachable: impl Into<String>, remedy: &str) -> Finding {
        let remedy = if self.is_wanted { remedy } else { "set `confine = true` under [agent]" };
        Finding { ceiling, reachable: reachable.into(), remedy: remedy.to_owned() }
    }

    /// `why` is for a kernel that gave the other namespaces.
    pub fn no_fence(&self, why: Option<&str>) -> Gap {
        let why = self.no_namespace.as_deref().or(why).unwrap_or_default();
        let remedy =
            format!("allow unprivileged user and network namespaces ({why}): {NAMESPACE_HINT}");
        self.gap("the whole network", &remedy)
    }

    fn gap(&self, reachable: impl Into<String>, remedy: &str) -> Gap {
        let Finding { reachable, remedy, .. } = self.finding(Level::Confined, reachable, remedy);
        Gap { reachable, remedy }
    }

    fn remedy_for_files(&self) -> String {
        const OWNER: &str = "let only another user than the agent's have those paths";
        match &self.no_namespace {
            Some(why) => format!("allow unprivileged user namespaces ({why}), or {OWNER}"),
            None if can_nest() => format!("set `nested_sandboxes = false`, or {OWNER}"),
            None => OWNER.to_owned(),
        }
    }
}

pub fn run(layers: &Layers, targets: &[ResolvedPath], decoy: Option<DecoyProcess>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add = |ceiling, what, remedy| findings.push(layers.finding(ceiling, what, remedy));
    if decoy.is_some_and(DecoyProcess::can_be_read) {
        let remedy = "use a kernel with Landlock, or allow unprivileged user namespaces";
        add(Level::Scrubbed, "other processes' memory and environment", remedy);
    }
    // Our parent has the user of whatever gave it the key, and the same limits as we do.
    let (parent, limit) = (getppid(), getrlimit(Resource::Core));
    if parent.is_some_and(|parent| test_kill_process(parent).is_ok()) {
        let what = "other processes by signal, which can make one dump its memory";
        add(Level::Shielded, what, "use Linux 6.12 or later with Landlock, or set `agent.user`");
    }
    if parent.is_some() && prlimit(parent, Resource::Core, limit).is_ok() {
        let what = "other processes' limits, which can make one dump its memory";
        add(Level::Shielded, what, "use a kernel with seccomp filters, or set `agent.user`");
    }
    for target in targets.iter().filter(|target| target.guarded.counts) {
        if let Some((how, remedy)) = probe_path(layers, target) {
            let what = format!("{} ({how})", Path::new(&target.guarded.path).display());
            findings.push(layers.finding(Level::Shielded, what, &remedy));
        }
    }
    findings
}

/// Returns what can be written that `writable` and `read_only` were to prevent.
pub fn writes(layers: &Layers, isolation: &Isolation, targets: &[ResolvedPath]) -> Vec<Gap> {
    let listed = targets.iter().filter(|target| target.guarded.guard == Guard::Listed);
    let listed = listed.filter_map(|it| it.file.as_ref().filter(|file| file.is_still_there()));
    let open =
        listed.filter(|file| could_change(&file.path)).map(|it| it.path.display().to_string());
    let is_unlimited = isolation.writable.is_some() && !layers.limits_writes;
    let open = open.chain(is_unlimited.then(|| "all of this user's files".into()));
    let remedy = format!(
        "use Linux 5.12 or later, and allow unprivileged user namespaces: {NAMESPACE_HINT}"
    );
    open.map(|what| layers.gap(what, &remedy)).collect()
}

/// Returns how the path can be reached and the remedy, or `None` if it cannot be.
fn probe_path(layers: &Layers, target: &ResolvedPath) -> Option<(&'static str, String)> {
    let reachable = |how| Some((how, layers.remedy_for_files()));
    let is_open =
        |path: &Path| may(path, Access::READ_OK) || may(path, Access::EXEC_OK) || is_ours(path);
    let present = target.file.as_ref().filter(|file| file.is_still_there()).map(|file| &*file.path);
    let is_shared = layers.no_namespace.is_some() && !layers.is_another_user;
    let how = match (target.guarded.guard, present) {
        // As good as missing. We may have made it ourselves.
        (Guard::HiddenFolder, Some(path)) if is_empty(path) => return None,
        (Guard::Hidden | Guard::HiddenFolder, Some(path)) => is_open(path).then_some("to read"),
        (Guard::Socket, Some(path)) => {
            (may(path, Access::WRITE_OK) || is_ours(path)).then_some("to connect")
        }
        (Guard::Socket, None) => is_shared.then_some("once it is open"),
        (Guard::ReadOnly | Guard::Listed | Guard::Program, Some(path)) => {
            could_change(path).then_some("to change")
        }
        (_, None) => None,
    };
    if let Some(how) = how {
        return reachable(how);
    }
    if target.has_other_names && target.guarded.guard != Guard::Program {
        return Some(("by a hard link", "remove that file's other names".into()));
    }
    let is_input = !matches!(target.guarded.guard, Guard::Socket | Guard::HiddenFolder);
    let mut steps = target.steps.iter().filter(|step| step.could_be_replaced());
    if steps.find(|step| can_nest() || !is_mount_point(step))?.path.exists() {
        return reachable("to replace");
    }
    is_input.then(|| ("to create", "create that file, or take it out of the policy".into()))
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// Returns a caution about a program with a hard link. It does not lower the level, since nobody
/// can write to a program while it runs.
pub fn caution_about(target: &ResolvedPath) -> Option<String> {
    let shown = Path::new(&target.guarded.path).display();
    (target.guarded.guard == Guard::Program && target.guarded.counts && target.has_other_names)
        .then(|| format!("{shown} has a hard link, by which it can be changed once it has exited"))
}

/// Returns whether the agent can make namespaces. In one, it could rename our mount points.
fn can_nest() -> bool {
    !fs::read_to_string(NAMESPACE_LIMIT).is_ok_and(|limit| limit.trim() == "0")
}

fn is_mount_point(step: &PathStep) -> bool {
    let stat = rustix::fs::statx(CWD, &step.path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    stat.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
