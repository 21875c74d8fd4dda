//! The doctor's check of a server: it is started once, and held to its pin.

use std::sync::Arc;

use super::{Endpoint, Server, Survey};
use crate::server::Finding;

const CHILD_REMEDY: &str =
    r#"check its `command` and PATH; with `stderr = "log"`, `keystile pin` shows what it says"#;
const LINK_REMEDY: &str = "check the VM's forward, and run `keystile doctor` in the guest, which \
    checks its firewall rule";

pub async fn examine(server: &Arc<Server>) -> Finding {
    let (name, survey) = (&server.settings.name, Survey(Arc::clone(server)));
    let (check, remedy) = match server.settings.endpoint {
        Endpoint::Child(_) => ("server", CHILD_REMEDY),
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
            let pin = server.settings.pin_command();
            let accept = format!("to accept it, run `{pin}` and restart");
            Finding::fail("pin", message, format!("read `keystile pin --check {name}`; {accept}"))
        }
    }
}
