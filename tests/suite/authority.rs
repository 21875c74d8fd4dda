//! Whose authority a request has, and for how long.

use std::sync::Arc;

use keystile::engine::{Engine, LeaseError, NewSession};
use keystile::modules::gateway::{SELECTORS, TOOL, target_schema};
use keystile::os::now;
use keystile::policy::{Catalog, Diagnostics, Document, Policy, Request, Source};
use serde_json::json;

use crate::gateway::Rig;
use crate::support::agent::{call, refusal, text_of};
use crate::support::client::Protocol;
use crate::support::mock_server::result;
use crate::support::sink::NoRecord;
use crate::support::slow_port::SlowPort;
use crate::support::{eventually, finish};

fn allowing(tool: &str) -> Policy {
    let text = format!("version = 1\nroles.r.allow = [{{ target = 's', tools = ['{tool}'] }}]");
    let (source, targets) = (Source::new("/none".as_ref(), text), vec![target_schema("s").into()]);
    let catalog = Catalog {
        learns: false,
        targets,
        tables: Vec::new(),
        selectors: SELECTORS.iter().collect(),
    };
    Policy::read(Document::parse(&source).unwrap(), &catalog, &mut Diagnostics::default())
}

#[test]
fn a_permit_is_good_only_at_its_engine_and_while_its_session_and_rule_last() {
    let Policy { limits, roles, .. } = allowing("echo");
    let [ours, other] = [(); 2].map(|()| Engine::new(&limits, roles.clone(), Arc::new(NoRecord)));
    let new = NewSession::new(Arc::clone(roles.select(None).unwrap()), Default::default());
    let minted = ours.sessions().mint(new, now()).unwrap();
    let caller = ours.authorizer().authenticate(&minted.token, 0, now()).unwrap();
    let request =
        Request::new("s", TOOL).with(TOOL, "echo").with("args", keystile::policy::Attribute::Any);
    let permit = ours.authorizer().authorize(&caller, request, now()).unwrap();
    let check = |engine: &Engine| engine.verifier().check(&permit, now()).err();

    assert_eq!([check(&ours), check(&other)], [None, Some(LeaseError::WrongEngine)]);
    let system = other.system_permits().grant(());
    assert_eq!(ours.verifier().check_system(&system), Err(LeaseError::WrongEngine));
    ours.sessions().rebind(allowing("e*").roles, now());
    assert_eq!(check(&ours), None);
    ours.sessions().rebind(allowing("other").roles, now());
    assert_eq!(check(&ours), Some(LeaseError::PolicyChanged));
    ours.sessions().revoke(&minted.session.id, now());
    assert_eq!(check(&ours), Some(LeaseError::SessionEnded));
}

#[tokio::test]
async fn a_request_is_sent_again_only_if_a_reload_has_left_it_allowed() {
    for (edit, sends) in [(r#"tools = ["ech*"]"#, 2), (r#"tools = ["other"]"#, 1)] {
        let rig = Rig::new(Protocol::Stateless).await;
        let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
        rig.mock.plan("tools/call", &[]);
        let answer = agent.start(1, "tools/call", call("echo", json!({})));
        let asked = rig.mock.until_received("tools/call", 1).await;
        rig.world.edit_policy(r#"tools = ["echo"]"#, edit);
        assert_eq!(sidecar.reload().await, "applied");
        rig.mock.tell(&asked, &result(r#"{"resultType":"input_required","requestState":"half"}"#));

        let answer = answer.await.unwrap().next().await;
        match sends {
            1 => assert_eq!(refusal(&answer), "denied"),
            _ => assert_eq!(text_of(&answer), "{}"),
        }
        assert_eq!(rig.mock.received("tools/call").len(), sends);
    }
}

#[tokio::test]
async fn a_secret_that_an_unconfined_server_could_read_lowers_the_level_with_a_remedy() {
    let rig = Rig::new(Protocol::Handshake).await;
    rig.world.write("api.token", "Zq7-a-long-api-token");
    rig.set("env.TOKEN = { file = 'api.token' }");
    let doctor = async || finish(&mut rig.world.keystile(&["doctor"])).await.stdout;
    assert!(!doctor().await.contains("protection"), "its own secret is no exposure");

    rig.world.write("other.token", "Zq7-another-api-token");
    let url = rig.mock.serve_http().await;
    rig.world.append_to_policy(&format!("[servers.b]\nurl = '{url}'\nbearer.file = 'other.token'"));
    let report = doctor().await;
    let words = ["the level is scrubbed", "other.token, to the server `s`", "add an [agent] table"];
    assert!(words.iter().all(|words| report.contains(words)), "{report}");
    let sidecar = rig.world.serve().await;
    assert_eq!(sidecar.metric(r#"protection_level{level="scrubbed"}"#).await, Some(1.0));
    assert!(sidecar.log().contains(words[2]));

    rig.world.append_to_policy("[agent]");
    assert!(!doctor().await.contains("which is not confined"));
}

#[tokio::test]
async fn a_call_whose_lease_ends_while_it_waits_for_a_connection_is_not_sent() {
    let rig = Rig::remote(Protocol::Handshake).await;
    let server = &rig.server_address();
    let mut port = SlowPort::before(server);
    rig.world.edit_policy(server, &port.address.to_string());
    let (sidecar, agent) = rig.serve(Protocol::Handshake).await;
    text_of(&port.forwarding(agent.call("echo", json!({}))).await);
    port.hang_up().await;
    port.stall().await;

    let posts = port.received().matches("POST ").count();
    // The rules are asked again about a large call in a step of its own, and its head must wait too.
    let answer = agent.start(2, "tools/call", call("echo", json!({ "text": "x".repeat(50_000) })));
    let allowed = || rig.world.audit().iter().filter(|line| line["action"] == "echo").count();
    eventually("the second call is allowed", async || allowed() == 2).await;
    rig.world.edit_policy(r#"tools = ["echo"]"#, r#"tools = ["other"]"#);
    assert_eq!(sidecar.reload().await, "applied");
    let mut answer = port.forwarding(answer).await.unwrap();
    assert_eq!(refusal(&answer.next().await), "denied");
    assert_eq!(port.received().matches("POST ").count(), posts);
}
