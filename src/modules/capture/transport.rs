//! A server in a VM, behind the guest's Keystile.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::link::{Link, LinkError, Side};
use super::{host::HostEnd, virtualbox};
use crate::domain::Code;
use crate::modules::gateway::{Ends, Incoming, ServerError, Transport, pass_on};
use crate::os::net::connect_tcp;

const MAX_REPORT_BYTES: usize = 1 << 20;
const HUNG_UP: &str =
    "the guest hung up: it is not running, has another secret, or does not allow our address";
const NO_REPORT: &str =
    "VBoxManage gave no report on the binding's VM; run this as the user who owns it";

/// The gateway's `start_timeout` bounds the check of the VM and the handshake.
impl Transport for HostEnd {
    fn carry(self: Arc<Self>, ends: Ends) -> BoxFuture<'static, ()> {
        let incoming = ends.incoming.clone();
        Box::pin(async move {
            tokio::select! {
                () = incoming.closed() => {}
                Err(error) = self.run(ends) => drop(incoming.send(Incoming::Lost(error)).await),
            }
        })
    }
}

fn mismatch(why: impl Into<String>) -> ServerError {
    ServerError::new(Code::BindingMismatch, why)
}

impl HostEnd {
    async fn run(&self, ends: Ends) -> Result<Infallible, ServerError> {
        let Ends { mut outgoing, incoming, max_response, share, timeout, .. } = ends;
        let Link { lines, mut sealer } = self.dial(max_response).await?;
        let write = async {
            while let Some(message) = outgoing.next().await {
                sealer.send_line(&message.text).await.ok()?;
            }
            Some(())
        };
        tokio::select! {
            _ = pass_on(lines, &incoming, &share, timeout) => {}
            _ = write => {}
        }
        Err(ServerError::failed("the link broke"))
    }

    async fn dial(&self, max_response: usize) -> Result<Link, ServerError> {
        if let Some(source) = self.source {
            self.check_vm(source).await?;
        }
        let cannot = |why| ServerError::failed(format!("cannot reach the forward: {why}"));
        let stream = connect_tcp(self.connect).await.map_err(cannot)?;
        self.terms.agree(Side::Host, stream, max_response).await.map_err(|error| match error {
            LinkError::Closed => ServerError::failed(HUNG_UP),
            LinkError::Unauthentic => {
                ServerError::failed("what holds the port does not know the link's secret")
            }
            LinkError::Mismatch(parts) => {
                mismatch(format!("the guest's binding has another {parts}"))
            }
        })
    }

    async fn check_vm(&self, source: Ipv4Addr) -> Result<(), ServerError> {
        let vm = &self.terms.binding.vm_uuid;
        let mut command = Command::new("VBoxManage");
        command.args(["showvminfo", vm, "--machinereadable"]).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let cannot = |why| ServerError::failed(format!("cannot run VBoxManage from PATH: {why}"));
        let (mut child, mut report) = (command.spawn().map_err(cannot)?, Vec::new());
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_REPORT_BYTES as u64).read_to_end(&mut report).await.map_err(cannot)?;
        }
        if report.len() >= MAX_REPORT_BYTES || !child.wait().await.map_err(cannot)?.success() {
            return Err(mismatch(NO_REPORT));
        }
        virtualbox::verify(&String::from_utf8_lossy(&report), vm, self.connect.port(), source)
            .map_err(mismatch)
    }
}
