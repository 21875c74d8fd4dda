//! Giving up who we are, and what we may do.

use std::{ffi::CString, io, os::fd::AsFd, path::PathBuf};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope, path_beneath_rules,
};
use nix::unistd::{self, User};
use rustix::fs::FileType;
use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities,
    set_no_new_privs,
};

pub fn find_user(name: &str) -> io::Result<User> {
    let user = match name.parse::<u32>() {
        Ok(id) => User::from_uid(id.into())?,
        Err(_) => User::from_name(name)?,
    };
    user.ok_or(io::Error::other(format!("`agent.user` is `{name}`, and there is no such user")))
}

/// Changes to that user. Returns false if that is who we are already.
pub fn become_user(name: &str) -> io::Result<bool> {
    let User { name, uid, gid, .. } = find_user(name)?;
    if uid == unistd::geteuid() {
        return Ok(false);
    }
    // Or the agent could not open /dev/stderr.
    for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
        if rustix::fs::fstat(stream).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo()) {
            let _ = std::os::unix::fs::fchown(stream, Some(uid.as_raw()), None);
        }
    }
    unistd::initgroups(&CString::new(name.as_str())?, gid)
        .and_then(|()| unistd::setresgid(gid, gid, gid))
        .and_then(|()| unistd::setresuid(uid, uid, uid))
        .map_err(|error| {
            let needs = "`agent.user` needs root, or CAP_SETUID and CAP_SETGID";
            io::Error::other(format!("cannot become `{name}`: {error}; {needs}"))
        })?;
    // Only root loses them by this change, and with them the agent could change back.
    drop_capabilities().map(|()| true)
}

/// Drops all capabilities. No program that we run gets any back, whatever its owner or mode.
pub fn drop_permanently() -> io::Result<()> {
    for capability in CapabilitySet::all().iter() {
        let _ = remove_capability_from_bounding_set(capability);
    }
    drop_capabilities()?;
    Ok(set_no_new_privs(true)?)
}

pub fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(set_capabilities(None, sets)?)
}

/// What Landlock is to allow only beneath certain paths.
#[derive(Default)]
pub struct FileRules {
    /// Connecting to a socket that was made outside.
    pub sockets: Option<Vec<PathBuf>>,
    pub writable: Option<Vec<PathBuf>>,
}

/// Linux can since 7.1.
pub fn can_shut_sockets() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::ResolveUnix).is_ok()
}

/// Enters a Landlock domain, and returns whether there is one. That keeps us from reading or
/// signalling the processes outside it.
pub fn enter_landlock(allows_mounts: bool, rules: &FileRules) -> Result<bool, RulesetError> {
    // This gives a domain where there are no scopes yet, and lets the agent's own Landlock rules
    // allow a rename. But any rule about files rules out mounting.
    let everywhere = (!allows_mounts || rules.writable.is_some()).then(|| vec!["/".into()]);
    let all: [(BitFlags<AccessFs>, &Option<Vec<PathBuf>>); 3] = [
        (AccessFs::Refer.into(), &everywhere),
        (AccessFs::ResolveUnix.into(), &rules.sockets),
        (AccessFs::from_write(ABI::V3) & !AccessFs::Refer, &rules.writable),
    ];
    let wanted = || all.iter().filter_map(|(access, paths)| Some((*access, paths.as_ref()?)));
    let ruleset = Ruleset::default().scope(Scope::Signal)?;
    let mut ruleset =
        wanted().try_fold(ruleset, |it, (access, _)| it.handle_access(access))?.create()?;
    for (access, paths) in wanted() {
        ruleset = ruleset.add_rules(path_beneath_rules(paths, access))?;
    }
    Ok(ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}
