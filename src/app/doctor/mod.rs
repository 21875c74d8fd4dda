//! Testing a deployment as the sidecar would use it. It posts nothing that people see, and leaves
//! a running sidecar's files alone.

mod listeners;
mod protection;

use std::path::Path;

use http::Extensions;
use tokio_util::task::AbortOnDropHandle;
use tracing::level_filters::LevelFilter;

use super::approvals::{self, Way};
use super::state_folder::StateFolder;
use super::{learning, load::try_load};
use crate::domain::{ChannelId, npub};
use crate::modules::custody::ChannelsToCheck;
use crate::os::Hardened;
use crate::policy::{Diagnostic, Diagnostics, Source};
use crate::relay::keep_connected;
use crate::server::{Examination, Finding};
use crate::telemetry::logs::{self, Format};
use crate::vault::Vault;

pub async fn examine(path: &Path, channels: Vec<ChannelId>, hardened: &Hardened) -> Vec<Finding> {
    logs::start(LevelFilter::OFF, Format::Text, std::io::sink);
    let source = match Source::read(path) {
        Ok(source) => source,
        Err(why) => {
            let remedy = "name it with -c, or start one with `keystile init`";
            return vec![Finding::fail("policy", why.trim_start_matches("error: "), remedy)];
        }
    };
    let mut loaded = match try_load(source, Default::default(), hardened) {
        Ok(loaded) => loaded,
        Err((source, diagnostics)) => return of_policy(&source, &diagnostics),
    };
    let path = loaded.source.path().display();
    let mut findings = vec![Finding::ok("policy", format!("{path} loads, and its tests pass"))];
    findings.extend(of_policy(&loaded.source, &loaded.warnings));
    if let Some(vault) = loaded.vault() {
        findings.push(Finding::ok("key", format!("signs as {}", npub(&vault.public_key()))));
        findings.push(of_owner(vault));
    }
    // This comes first, since a server is started only under a confinement that has been tried.
    let protection = protection::examine(&mut loaded);
    let connect = |relay| tokio::spawn(keep_connected(relay, Default::default()));
    let _connected = loaded.parts.relay.clone().map(connect).map(AbortOnDropHandle::new);
    let mut examination = Examination { policy: &loaded.policy, handles: Extensions::new() };
    examination.handles.insert(ChannelsToCheck(channels));
    for target in &loaded.built.targets {
        findings.extend(target.diagnose(&examination).await);
    }
    let (of_listeners, is_learning) = listeners::examine(&loaded.policy, &loaded.source).await;
    findings.extend(of_listeners);
    findings.extend((is_learning || learning::has_sign(&loaded)).then(learning::finding));
    findings.extend(of_state(&loaded.state));
    if approvals::has_asks(&loaded.policy.roles) && loaded.built.approvals.goes(Way::Cli) {
        let control = loaded.policy.listen.control.as_ref().map(|it| it.get_ref().as_path());
        findings.push(approvals::examine(&loaded.state, control).await);
    }
    findings.extend(protection);
    findings
}

fn of_policy(source: &Source, diagnostics: &Diagnostics) -> Vec<Finding> {
    let describe = |one: &Diagnostic| {
        let text = source.locate(one);
        // A warning is logged without its help, so it says what to do after a semicolon.
        let split = one.remedy().map(|help| (&*text, help)).or(text.rsplit_once("; "));
        let (message, remedy) =
            split.unwrap_or((&text, "correct that; `keystile check` shows the place"));
        match one.is_error() {
            true => Finding::fail("policy", message, remedy),
            false if one.is_exposure() => Finding::fail("file mode", message, remedy),
            false => Finding::warn("policy", message, remedy),
        }
    };
    diagnostics.iter().map(describe).collect()
}

fn of_owner(vault: &Vault) -> Finding {
    match vault.attested_owner() {
        Some(owner) => Finding::ok("owner", format!("attested by {}", npub(&owner))),
        None => Finding::warn(
            "owner",
            "there is no owner tag, which activity needs, and a members-only relay too unless this key is enrolled",
            "give `identity.auth_tag` the agent's BUZZ_AUTH_TAG",
        ),
    }
}

fn of_state(state: &StateFolder) -> Option<Finding> {
    let folder = state.path()?.display();
    let Err(why) = state.inspect() else {
        return Some(Finding::ok("state", format!("{folder} can be used")));
    };
    let remedy = "let the sidecar's user read and write there, and run `doctor` as that user";
    let (message, remedy) = why.rsplit_once("; ").unwrap_or((&why, remedy));
    Some(Finding::fail("state", message, remedy))
}
