//! A port in front of a server, at which a dial can be made to wait.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::io::InspectReader;

pub struct SlowPort {
    pub address: SocketAddr,
    listener: TcpListener,
    server: String,
    open: JoinSet<io::Result<(u64, u64)>>,
    queued: Vec<TcpStream>,
    received: Arc<Mutex<Vec<u8>>>,
}

impl SlowPort {
    pub fn before(server: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(1).unwrap();
        let address = listener.local_addr().unwrap();
        let (open, queued, received) = Default::default();
        Self { address, listener, server: server.into(), open, queued, received }
    }

    /// Passes new connections on to the server while the work runs. They stay open afterwards.
    pub async fn forwarding<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let client = tokio::select! {
                done = &mut work => return done,
                accepted = self.listener.accept() => accepted.unwrap().0,
            };
            let received = Arc::clone(&self.received);
            let note = move |bytes: &[u8]| received.lock().unwrap().extend(bytes);
            let mut client = InspectReader::new(client, note);
            let mut server = TcpStream::connect(&self.server).await.unwrap();
            self.open.spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    }

    /// Returns all that clients have sent.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.received.lock().unwrap()).into()
    }

    pub async fn hang_up(&mut self) {
        self.open.shutdown().await;
    }

    /// Fills the listener's queue, so that the next dial waits until `forwarding` runs.
    pub async fn stall(&mut self) {
        let dial = || timeout(Duration::from_millis(300), TcpStream::connect(self.address));
        while let Ok(stream) = dial().await {
            self.queued.push(stream.unwrap());
        }
    }
}
