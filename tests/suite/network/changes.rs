//! APIs under a reload, a renewed token, and `--learn`.

use super::{Served, add_hub, allow};
use crate::support::sidecar::Sidecar;
use crate::support::{World, finish};

#[tokio::test]
async fn a_reload_adds_an_api_renews_its_token_and_removes_it() {
    let world = World::new().await;
    let (sidecar, before) = (world.serve().await, world.read("keystile.toml"));
    let (mock, port) = add_hub(&world, &allow("hub", "requests = ['GET /**']")).await;
    let served = Served { world, mock, port, sidecar };
    for token in ["the-first-token-0123", "the-second-token-4567"] {
        served.world.write("hub.token", token);
        assert_eq!(served.sidecar.reload().await, "applied");
        assert_eq!(served.status_of("GET", "/user", "\n").await, 200);
        assert_eq!(
            served.mock.seen().pop().unwrap().header("authorization"),
            format!("Bearer {token}")
        );
    }
    served.world.write("keystile.toml", before);
    assert_eq!(served.sidecar.reload().await, "applied");
    assert_eq!(served.status_of("GET", "/user", "\n").await, 404);
    assert_eq!(served.mock.take().len(), 2);
}

#[tokio::test]
async fn learned_requests_get_a_star_only_where_they_differed_and_no_address_check_is_lifted() {
    let world = World::new().await;
    let (mock, port) = add_hub(&world, "[network]").await;
    let (other, other_port) = add_hub(&World::new().await, "").await;
    let sidecar =
        Sidecar::start(&world, &mut world.keystile(&["serve", "--learn", "learned"])).await;
    let served = Served { world, mock, port, sidecar };
    for path in ["/repos/1/issues/7", "/repos/1/issues/8", "/user"] {
        assert_eq!(served.status_of("GET", path, "\n").await, 200);
    }
    for host in ["127.0.0.1", "localhost"] {
        assert_eq!(served.connect(&format!("{host}:{other_port}")).await.0, 403);
    }
    assert_eq!(other.connections(), 0);
    let rules = finish(&mut served.world.keystile(&["suggest", "learned"])).await.success();
    assert!(
        rules.contains(r#"requests = ["GET /repos/1/issues/*", "GET /user"]"#)
            && !rules.contains("hosts"),
        "{rules}"
    );
    served.world.append_to_policy(&rules);
    assert_eq!(served.sidecar.reload().await, "applied");
}
