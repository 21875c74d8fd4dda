//! A server in a VM, behind the guest's Keystile.

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::host::HostEnd;
use super::link::{Link, LinkError, Side};
use super::virtualbox;
use crate::domain::Code;
use crate::modules::gateway::{Ends, Incoming, Transport, pass_on};
use crate::os::net::connect_tcp;

const LONGEST_REPORT: usize = 1 << 20;

type Loss = (Code, String);

/// The gateway's `start_timeout` bounds the check of the VM and the handshake.
#[derive(Clone)]
pub struct LinkTransport(pub Arc<HostEnd>);

impl Transport for LinkTransport {
    fn carry(&self, ends: Ends) -> BoxFuture<'static, ()> {
        let (transport, incoming) = (self.clone(), ends.incoming.clone());
        Box::pin(async move {
            tokio::select! {
                () = incoming.closed() => {}
                (code, why) = transport.run(ends) => drop(incoming.send(Incoming::Lost(code, why)).await),
            }
        })
    }
}

fn failed(why: impl Into<String>) -> Loss {
    (Code::UpstreamFailed, why.into())
}

impl LinkTransport {
    async fn run(&self, Ends { mut outgoing, incoming, max_response, timeout, .. }: Ends) -> Loss {
        let Link { lines, mut sealer } = match self.dial(max_response).await {
            Ok(link) => link,
            Err(loss) => return loss,
        };
        let write = async {
            while let Some(message) = outgoing.next().await {
                sealer.send_line(&message.text).await.ok()?;
            }
            Some(())
        };
        tokio::select! {
            _ = pass_on(lines, &incoming, timeout) => failed("the link broke"),
            _ = write => failed("the link broke"),
        }
    }

    async fn dial(&self, max_response: usize) -> Result<Link, Loss> {
        if let Some(source) = self.0.source {
            self.check_vm(source).await?;
        }
        let stream = connect_tcp(self.0.connect).await;
        let stream =
            stream.map_err(|error| failed(format!("cannot reach the forward: {error}")))?;
        let agreed = self.0.terms.agree(Side::Host, stream, max_response).await;
        agreed.map_err(|error| match error {
            LinkError::Closed => failed("the guest hung up: it is not running, has another secret, or does not allow our address"),
            LinkError::Unauthentic => failed("what holds the port does not know the link's secret"),
            LinkError::Mismatch(parts) => (Code::BindingMismatch, format!("the guest's binding has another {parts}")),
        })
    }

    async fn check_vm(&self, source: Ipv4Addr) -> Result<(), Loss> {
        let vm = &self.0.terms.binding.vm_uuid;
        let mut command = Command::new("VBoxManage");
        command.args(["showvminfo", vm, "--machinereadable"]).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let cannot = |error| failed(format!("cannot run VBoxManage from PATH: {error}"));
        let (mut child, mut report) = (command.spawn().map_err(cannot)?, Vec::new());
        if let Some(stdout) = child.stdout.take() {
            stdout.take(LONGEST_REPORT as u64).read_to_end(&mut report).await.map_err(cannot)?;
        }
        let verified = match report.len() < LONGEST_REPORT
            && child.wait().await.map_err(cannot)?.success()
        {
            true => virtualbox::verify(
                &String::from_utf8_lossy(&report),
                vm,
                self.0.connect.port(),
                source,
            ),
            false => Err(
                "VBoxManage gave no report on the binding's VM; run this as the user who owns it",
            ),
        };
        verified.map_err(|why| (Code::BindingMismatch, why.into()))
    }
}
