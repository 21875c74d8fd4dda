//! A seeded simulation of calls, answers, retries, reloads, stops and expiries, against a plain model.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;

use super::tests::{Bench, rule, using};
use super::{Answer, Approvals, Call, Caller};
use crate::domain::ApprovalId;
use crate::protocol::Json;

const LIFE: Duration = Duration::from_secs(10);

/// A session, and the room in which it posts.
type Key = (usize, u8);

#[derive(Clone, Debug)]
enum Step {
    Call(Key),
    /// A waiting call looks for its answer.
    Poll(usize),
    /// Its client has gone, as when a connection drops.
    HangUp(usize),
    /// It may be for a question that is long over, as when a reconnect brings old reactions again.
    Answer(usize, bool),
    Reload(bool),
    Stop(usize),
    Revoke,
    Wait(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        12 => (0..2_usize, 1..3_u8).prop_map(Step::Call),
        12 => (0..4_usize).prop_map(Step::Poll),
        12 => (0..4_usize, prop::bool::weighted(0.8)).prop_map(|(back, yes)| Step::Answer(back, yes)),
        2 => (0..4_usize).prop_map(Step::HangUp),
        2 => any::<bool>().prop_map(Step::Reload),
        1 => (0..2_usize).prop_map(Step::Stop),
        1 => Just(Step::Revoke),
        2 => (0..7_u64).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 0..80)
}

fn policy(is_changed: bool) -> Bench {
    let rules =
        rule("allow", "post", if is_changed { "123" } else { "12" }) + &rule("ask", "post", "*");
    Bench::with_calls(&rules, 1_000)
}

/// Returns how many calls ran.
fn simulate(steps: Vec<Step>) -> usize {
    let (bench, others) = (policy(false), [policy(false), policy(true)]);
    let (approvals, engine) = (Approvals(Arc::clone(&bench.engine.0)), &bench.engine);
    let (sessions, mut now, mut is_changed) =
        ([bench.mint(None), bench.mint(None)], bench.t0, false);
    let (mut waiting, mut asked) = (Vec::<(Caller, Key, ApprovalId)>::new(), Vec::new());
    // The model: the questions that stand, and those that the owner approved and no call has used.
    let (mut standing, mut approved, mut answered, mut ran) =
        (HashMap::new(), HashSet::new(), HashSet::new(), 0);
    for step in steps {
        match step {
            Step::Call(key @ (session, room)) => {
                let Ok(caller) = engine.authenticate(&sessions[session].token, 0, now) else {
                    continue;
                };
                assert!(engine.authorize(&caller, using("post", room), now).is_err());
                let call = Call { digest: [room; 32], shown: Json::NULL.into() };
                let (id, new) = engine.ask(&caller, call, now + LIFE, now).unwrap();
                assert_eq!(new.is_some(), standing.values().all(|(other, _)| *other != key));
                asked.extend(new.map(|it| it.id));
                assert_eq!(standing.entry(id).or_insert((key, now + LIFE)).0, key);
                waiting.push((caller, key, id));
            }
            Step::Poll(at) if at < waiting.len() => {
                let (caller, key, id) = waiting.remove(at);
                let claimed = engine.claim(&caller, id, now);
                let may_run = standing.contains_key(&id) && approved.remove(&id);
                assert_eq!(engine.authorize(&caller, using("post", key.1), now).is_ok(), may_run);
                if may_run {
                    assert_eq!(standing.remove(&id).map(|it| it.0), Some(key));
                    ran += 1;
                }
                waiting.extend((claimed == Ok(false)).then_some((caller, key, id)));
            }
            Step::HangUp(at) if at < waiting.len() => drop(waiting.remove(at)),
            Step::Answer(back, is_yes) => {
                let Some(&id) = asked.iter().rev().nth(back) else { continue };
                let answer = if is_yes { Answer::Approve } else { Answer::Reject };
                let counts = standing.contains_key(&id) && answered.insert(id);
                assert_eq!(approvals.answer(id, answer, "cli", now).is_ok(), counts);
                approved.extend((counts && is_yes).then_some(id));
            }
            Step::Reload(changed) => {
                bench.sessions.rebind(others[usize::from(changed)].policy.roles.clone(), now);
                standing.retain(|_, _| changed == is_changed);
                is_changed = changed;
            }
            Step::Stop(session) => {
                bench.sessions.stop_turn(&sessions[session].session, now);
                standing.retain(|_, (key, _)| key.0 != session);
            }
            Step::Revoke => {
                bench.sessions.revoke(&sessions[1].session.id, now);
                standing.retain(|_, (key, _)| key.0 != 1);
            }
            Step::Wait(seconds) => {
                now = now + Duration::from_secs(seconds);
                standing.retain(|_, (key, end)| {
                    !now.has_reached(*end) && sessions[key.0].session.is_live(now)
                });
            }
            Step::Poll(_) | Step::HangUp(_) => {}
        }
    }
    ran
}

#[test]
fn two_identical_calls_share_one_approval_and_one_of_them_runs() {
    let steps = [
        Step::Call((0, 1)),
        Step::Call((0, 1)),
        Step::Answer(0, true),
        Step::Poll(0),
        Step::Poll(0),
    ];
    assert_eq!(simulate(steps.into()), 1);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn no_call_runs_unapproved_and_no_approval_twice(steps in steps()) {
        simulate(steps);
    }

    #[test]
    fn adding_an_ask_never_allows_more(allow in "[1-4v*]{1,3}", deny in "[1-4v]", ask in "[1-4v*]{1,2}", variable in prop::option::of(1..5_u8)) {
        let rules = rule("allow", "post", &allow) + &rule("allow", "read", "*") + &rule("deny", "post", &deny);
        let asking = rule("ask", "post", &ask).replace("['post']", "['post', 'read']");
        let [before, after] = [Bench::new(&rules), Bench::new(&(rules + &asking))].map(|bench| {
            let token = bench.mint(variable).token;
            ["post", "read"].map(|tool| bench.allowed(&token, tool))
        });
        for (before, after) in before.iter().zip(&after) {
            prop_assert!(after.iter().all(|room| before.contains(room) && !ask.contains([char::from(b'0' + room), '*'])));
        }
    }
}
