//! The doctor's check of a server: it is started once, and held to its pin.

use std::sync::Arc;

use super::{Endpoint, Launch, Server, Survey};
use crate::server::Finding;

const CHILD_REMEDY: &str =
    r#"check its `command` and PATH; with `stderr = "log"`, `keystile pin` shows what it says"#;
const LINK_REMEDY: &str = "check the VM's forward, and run `keystile doctor` in the guest, which \
    checks its firewall rule";

pub async fn examine(server: &Arc<Server>) -> Vec<Finding> {
    let (name, pin) = (&server.settings.name, server.settings.pin_command());
    let mut findings = vec![try_once(server).await];
    if server.settings.written.is_some()
        && server.pinned.as_ref().is_some_and(|it| !it.has_endpoint())
    {
        let message = format!(
            "keystile.lock lacks the command or URL of {name}, so a change of that would go unnoticed"
        );
        findings.push(Finding::warn("pin", message, format!("run `{pin}`")));
    }
    let Endpoint::Child(launch) = &server.settings.endpoint else { return findings };
    if launch.has_secret_in_project {
        let message = format!(
            "{name} has a secret and runs in the project, where an agent could plant code for it"
        );
        let remedy = "unless it needs that folder, delete its `cwd`";
        findings.push(Finding::warn("server", message, remedy));
    }
    if let Some((runner, example)) = unversioned(launch) {
        let message = format!(
            "{name} is run by {runner} with no exact version, so any start may fetch other code"
        );
        findings.push(Finding::warn(
            "server",
            message,
            format!("name the package as in {example}"),
        ));
    }
    findings
}

/// Returns the program and an example, if that fetches a package and no word names a version.
fn unversioned(launch: &Launch) -> Option<(&str, &'static str)> {
    let runner = launch.program.file_stem()?.to_str()?;
    let (mark, example) = match runner {
        "npx" | "bunx" => ("@", "NAME@1.2.3"),
        "uvx" => ("==", "NAME==1.2.3"),
        _ => return None,
    };
    let is_exact =
        |version: &str| version.starts_with(|c: char| c.is_ascii_digit()) && version.contains('.');
    let has_version = |word: &String| {
        [mark, "@"]
            .iter()
            .any(|it| word.rsplit_once(it).is_some_and(|(_, version)| is_exact(version)))
    };
    (!launch.arguments.iter().any(has_version)).then_some((runner, example))
}

async fn try_once(server: &Arc<Server>) -> Finding {
    let (name, survey) = (&server.settings.name, Survey(Arc::clone(server)));
    let (check, remedy) = match server.settings.endpoint {
        Endpoint::Child(_) => ("server", CHILD_REMEDY),
        Endpoint::Remote(_) if server.settings.login().is_some() => {
            ("server", "check its `url`, and run `keystile login` for it, with this policy")
        }
        Endpoint::Remote(_) => ("server", "check its `url` and its credential"),
        Endpoint::Linked(_) => ("link", LINK_REMEDY),
    };
    let differences = match &server.pinned {
        Some(pinned) => survey.compare(pinned, false).await.map(|(all, _)| Some(all.len())),
        None => survey.pin().await.map(|_| None),
    };
    match differences {
        Err(why) => Finding::fail(check, why, remedy),
        Ok(None) => Finding::ok(check, format_args!("{name} answers; it is not pinned")),
        Ok(Some(0)) => Finding::ok(check, format_args!("{name} answers, and matches its pin")),
        Ok(Some(count)) => {
            let message = format!("{name} differs from keystile.lock in {count} place(s)");
            let accept = format!("to accept it, {}", server.settings.pin_remedy());
            Finding::fail("pin", message, format!("read `keystile pin --check {name}`; {accept}"))
        }
    }
}
