//! A request that a reload refuses while its host is being dialled.

use tokio::io::AsyncWriteExt;

use super::{Served, add_hub, allow, deny, read_all, read_until, status};
use crate::support::slow_port::SlowPort;
use crate::support::{World, eventually};

const AT_THE_API: &str = "DELETE /api/hub/1 HTTP/1.1\nHost: localhost\nAuthorization: Bearer TOKEN\nConnection: close\n\n";
const BY_PROXY: &str = "DELETE http://localhost:PORT/1 HTTP/1.1\nHost: localhost:PORT\n\
    Proxy-Authorization: BASIC\nConnection: close\n\n";
const TUNNEL: &str =
    "CONNECT localhost:PORT HTTP/1.1\nHost: localhost:PORT\nProxy-Authorization: BASIC\n\n";

#[tokio::test]
async fn nothing_is_sent_once_the_connection_is_ready() {
    for (target, request, denied, expected) in [
        ("hub", AT_THE_API, "requests = ['DELETE /**']", 403),
        ("network", BY_PROXY, "hosts = ['localhost:PORT']", 403),
        ("network", BY_PROXY, "hosts = ['127.0.0.1:PORT']", 403),
        ("network", TUNNEL, "hosts = ['localhost:PORT']", 200),
        ("network", TUNNEL, "hosts = ['127.0.0.1:PORT']", 200),
    ] {
        let world = World::new().await;
        let (mock, port) = add_hub(&world, "[network]").await;
        let server = format!("127.0.0.1:{port}");
        let mut slow = SlowPort::before(&server);
        let slow_port = slow.address.port().to_string();
        let fill = |text: &str| text.replace("PORT", &slow_port);
        if target == "hub" {
            world.edit_policy(&server, &slow.address.to_string());
            world.append_to_policy(&allow(target, "requests = ['* /**']"));
        } else {
            world.append_to_policy(&allow(target, &fill("hosts = ['localhost:PORT']")));
        }
        let served = Served { sidecar: world.serve().await, world, mock, port };
        slow.stall().await;

        let mut stream = served.begin(&fill(request)).await;
        let is_allowed = async || served.audited(target, &["decision"]) == ["allow"];
        eventually("it is allowed", is_allowed).await;
        served.world.append_to_policy(&deny(target, &fill(denied)));
        assert_eq!(served.sidecar.reload().await, "applied");
        let finish = async {
            let head = read_until(&mut stream, "\r\n\r\n").await;
            let _ = stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await;
            head + &read_all(stream).await
        };
        let answer = slow.forwarding(finish).await;
        assert_eq!((status(&answer), &*slow.received()), (expected, ""), "{request}{denied}");
    }
}
