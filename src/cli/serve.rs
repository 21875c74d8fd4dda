//! `keystile serve`.

use std::path::Path;
use std::sync::Arc;

use tracing::{info, warn};

use super::Failure;
use crate::app::{self, Sidecar};
use crate::modules::capture::GuestEnd;
use crate::os::Hardened;
use crate::os::signals::{Request, Signals};
use crate::policy::Policy;

pub(super) async fn serve(path: &Path, hardened: &Hardened) -> Result<(), Failure> {
    let loaded = app::load(path, hardened).map_err(Failure::Report)?;
    let mut signals = Signals::for_daemon()?;
    let guest = loaded.guest.clone();
    let (sidecar, policy) = Sidecar::start(loaded)?;
    let opened = open_doors(&sidecar, &policy, guest).await;
    if opened.is_ok() {
        info!("ready");
        while signals.next_request().await == Request::Reload {
            warn!("SIGHUP ignored; restart to load a changed policy");
        }
        info!("draining");
    }
    sidecar.drain().await;
    Ok(opened?)
}

async fn open_doors(
    sidecar: &Sidecar,
    policy: &Policy,
    guest: Option<Arc<GuestEnd>>,
) -> Result<(), String> {
    // Listeners come first: a second `serve` must fail before it touches the first one's tokens.
    sidecar.open_agent(&policy.listen.agent.0).await?;
    if let Some(end) = guest {
        sidecar.open_link(end).await?;
    }
    if let Some(control) = &policy.listen.control {
        sidecar.open_control(control.get_ref()).await?;
    }
    policy.sessions.iter().try_for_each(|session| sidecar.keep_session(session))?;
    sidecar.open_admin(&policy.listen.admin).await.map(drop)
}
