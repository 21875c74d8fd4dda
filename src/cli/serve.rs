//! `keystile serve`.

use std::path::Path;

use futures_util::future::OptionFuture;
use tracing::info;

use super::arguments::Learning;
use crate::app::{self, PolicyWatch, Reloader, Sidecar};
use crate::os::Hardened;
use crate::os::console::{Failure, Result};
use crate::os::signals::{Request, Signals};

#[derive(clap::Args)]
pub struct Options {
    /// Also reload when the policy's file changes
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    learning: Learning,
}

pub async fn serve(path: &Path, options: &Options, hardened: &Hardened) -> Result {
    let loaded = app::load(path, options.learning.learn.as_deref(), hardened)
        .map_err(Failure::Report)?
        .for_serve();
    let mut signals = Signals::for_daemon()?;
    let (baseline, path) = (loaded.baseline.clone(), loaded.source.path().to_owned());
    let mut watch = options.watch.then(|| PolicyWatch::new(&loaded.source));
    let (sidecar, policy) = Sidecar::start(loaded)?;
    let served = async {
        // Listeners come first: a second `serve` must fail before it touches the first one's tokens.
        sidecar.open_listeners(&policy.listen).await?;
        let mut reloader = Reloader::start(&sidecar, baseline, &policy.sessions)?;
        sidecar.open_admin(&policy.listen.admin).await?;
        info!("ready");
        loop {
            tokio::select! {
                request = signals.next_request() => match request {
                    Request::Stop => break,
                    Request::Reload => {
                        reloader.reopen_audit();
                        reloader.reload(app::read_policy(&path).await).await;
                    }
                },
                never = reloader.retry_unstarted() => match never {},
                Some(source) = OptionFuture::from(watch.as_mut().map(PolicyWatch::changed)) => reloader.reload(source).await,
            }
        }
        info!("draining");
        Ok(())
    };
    sidecar.drain_after(served).await
}
