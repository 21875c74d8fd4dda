//! Each server, started once and held to its pin; and a capture relay's guest.

use super::{Finding, firewall};
use crate::app::{Loaded, Survey};
use crate::modules::gateway::{Endpoint, Settings};

pub(super) async fn examine(loaded: &Loaded) -> Vec<Finding> {
    let mut findings = Vec::new();
    for server in &loaded.servers {
        findings.push(of_server(loaded, server).await);
    }
    if let Some(guest) = &loaded.guest {
        findings.push(match guest.check_vm() {
            Ok(()) => Finding::ok("link", "this is the VM that the binding names"),
            Err(why) => Finding::fail(
                "link",
                why,
                "copy this VM's files from `keystile capture prepare` again",
            ),
        });
        findings.push(firewall::examine(guest).await);
    }
    findings
}

async fn of_server(loaded: &Loaded, server: &Settings) -> Finding {
    let (name, (check, remedy)) = (
        &server.name,
        match server.endpoint {
            Endpoint::Child(_) => (
                "server",
                "check its `command` and PATH; with `stderr = \"log\"`, `keystile pin` shows what it says",
            ),
            Endpoint::Remote(_) => ("server", "check its `url` and its credential"),
            Endpoint::Linked => (
                "link",
                "check the VM's forward, and run `keystile doctor` in the guest, which checks its firewall rule",
            ),
        },
    );
    let differences = async {
        let survey = Survey::prepare(loaded.source.path(), Some(name))?;
        match server.pin {
            Some(_) => survey.compare(false).await.map(|(differences, _)| differences),
            None => survey.pin().await.map(|_| Vec::new()),
        }
    };
    match differences.await.map(|all| all.len()) {
        Err(why) => Finding::fail(check, why.trim_start_matches("error: "), remedy),
        Ok(0) if server.pin.is_some() => {
            Finding::ok(check, format_args!("{name} answers, and matches its pin"))
        }
        Ok(0) => Finding::ok(check, format_args!("{name} answers; it is not pinned")),
        Ok(count) => Finding::fail(
            "pin",
            format_args!("{name} differs from keystile.lock in {count} place(s)"),
            format_args!(
                "read `keystile pin --check {name}`; to accept it, run `{}` and restart",
                server.pin_command()
            ),
        ),
    }
}
