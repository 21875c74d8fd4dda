//! What is kept of a session that has ended.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use keystile::domain::Code;
use keystile::engine::{Engine, Minted, NewSession, SessionKind};
use keystile::policy::{Catalog, Diagnostics, Document, Policy, Source};
use serde_json::json;

use crate::gateway::Rig;
use crate::support::client::{Protocol, code};
use crate::support::finish;
use crate::support::sink::NoRecord;

fn load() -> Policy {
    let source = Source::new(Path::new("/policy.toml"), "version = 1\nroles.r.ttl = '1m'".into());
    Policy::read(
        Document::parse(&source).unwrap(),
        &Catalog::default(),
        &mut Diagnostics::default(),
    )
}

#[test]
fn dead_tokens_do_not_keep_an_old_policy_alive() {
    let (policy, start) = (load(), keystile::os::now());
    let engine = Engine::new(&policy.limits, policy.roles.clone(), Arc::new(NoRecord));
    let (sessions, later) = (engine.sessions(), start + Duration::from_secs(61));
    let role = Arc::downgrade(policy.roles.select(None).unwrap());
    let mint = |kind| {
        let new = NewSession { kind, ..NewSession::new(role.upgrade().unwrap(), [].into()) };
        sessions.mint(new, start).unwrap()
    };
    let expired = mint(SessionKind::Expiring).token;
    let Minted { session, token: rotated } = mint(SessionKind::Configured("entry".into()));
    let revoked = sessions.rotate(&session, later).unwrap();
    assert!(sessions.revoke(&session.id, later));
    drop((session, policy));

    assert!(role.upgrade().is_some());
    sessions.rebind(load().roles, later);
    assert!(role.upgrade().is_none());
    for token in [expired, rotated, revoked] {
        let refusal = engine.authorizer().authenticate(&token, 0, later).unwrap_err();
        assert_eq!(refusal.code, Code::SessionExpired);
    }
}

#[tokio::test]
async fn a_dead_token_is_still_known_and_audited_by_its_role() {
    let rig = Rig::new(Protocol::Handshake).await;
    let (_sidecar, agent) = rig.serve(Protocol::Handshake).await;
    let other = rig.other(&agent, "theirs").await;
    let id = rig.world.audit().pop().unwrap()["session"].clone();
    finish(&mut rig.world.keystile(&["session", "revoke", id.as_str().unwrap()])).await.success();

    let answer = other.call("echo", json!({})).await;
    assert_eq!(code(&answer), "session_expired", "{answer}");
    assert_eq!(rig.last_audit(), "authenticate deny - session_expired");
    let line = rig.world.audit().pop().unwrap();
    assert_eq!((&line["session"], &line["role"]), (&id, &json!("user")));
    rig.assert_nothing_sent();
}
