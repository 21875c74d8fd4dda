//! `keystile serve`.

use std::path::Path;

use futures_util::future::OptionFuture;
use tracing::info;

use crate::app::{self, PolicyWatch, Reloader, Sidecar};
use crate::os::Hardened;
use crate::os::console::Failure;
use crate::os::signals::{Request, Signals};

#[derive(clap::Args)]
pub(super) struct Options {
    /// Also reload when the policy's file changes
    #[arg(long)]
    watch: bool,
}

pub(super) async fn serve(
    path: &Path,
    options: &Options,
    hardened: &Hardened,
) -> Result<(), Failure> {
    let loaded = app::load(path, hardened).map_err(Failure::Report)?;
    let mut signals = Signals::for_daemon()?;
    let (baseline, path) = (loaded.baseline.clone(), loaded.source.path().to_owned());
    let mut watch = options.watch.then(|| PolicyWatch::new(&loaded.source));
    let (sidecar, policy) = Sidecar::start(loaded)?;
    let served = async {
        // Listeners come first: a second `serve` must fail before it touches the first one's tokens.
        sidecar.open_agent(&policy.listen.agent.0).await?;
        sidecar.open_module_listeners().await?;
        if let Some(control) = &policy.listen.control {
            sidecar.open_control(control.get_ref()).await?;
        }
        let mut reloader = Reloader::start(&sidecar, baseline, &policy.sessions)?;
        sidecar.open_admin(&policy.listen.admin).await?;
        info!("ready");
        loop {
            tokio::select! {
                request = signals.next_request() => match request {
                    Request::Stop => break,
                    Request::Reload => {
                        reloader.reopen_audit();
                        reloader.reload_from(&path);
                    }
                },
                never = reloader.keep_trying() => match never {},
                Some(source) = OptionFuture::from(watch.as_mut().map(PolicyWatch::changed)) => reloader.reload(source),
            }
        }
        info!("draining");
        Ok(())
    }
    .await;
    sidecar.drain().await;
    served
}
