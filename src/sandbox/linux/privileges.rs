//! Giving up who we are, and what we may do.

use std::{ffi::CString, io, os::fd::AsFd};

use landlock::{
    AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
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

/// Enters a Landlock domain. That keeps us from reading or signalling the processes outside it.
pub fn enter_landlock(allows_mounts: bool) -> Result<(), RulesetError> {
    let ruleset = Ruleset::default().scope(Scope::Signal)?;
    // This gives a domain where there are no scopes yet, and lets the agent's own Landlock rules
    // allow a rename. But any rule about files rules out mounting.
    let ruleset = match allows_mounts {
        true => ruleset.create()?,
        false => ruleset
            .handle_access(AccessFs::Refer)?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?,
    };
    ruleset.restrict_self().map(drop)
}
