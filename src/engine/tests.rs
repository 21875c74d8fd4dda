use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::domain::{Code, Count, Moment, Period, Refusal, Token, Uuid, lock};
use crate::policy::{
    Attribute, Catalog, Diagnostics, Document, MatchKind, Operation, Policy, Request, Selector,
    Source, TargetSchema, Vars,
};

const TOOLS: [&str; 2] = ["post", "read"];
const SECOND: Duration = Duration::from_secs(1);

fn room(n: u8) -> Uuid {
    format!("{n:032x}").parse().unwrap()
}

const fn selector(key: &'static str, attribute: &'static str, kind: MatchKind) -> Selector {
    Selector { key, attribute, kind, required: true, example: "", misplaced: "" }
}

static SELECTORS: [Selector; 2] =
    [selector("tools", "tool", MatchKind::Operations), selector("rooms", "room", MatchKind::Uuids)];

/// Without a room, it asks in which the tool is allowed.
pub(super) fn using(tool: &'static str, number: impl Into<Option<u8>>) -> Request<'static> {
    Request::new("t", tool).with("room", Attribute::Uuid(number.into().map(room)))
}

pub fn verifier() -> Verifier {
    Verifier::unique()
}

/// Returns a permit that no rule was asked about, and a function that ends its session.
pub fn revocable_permit<A: Action>(
    action: A,
    issuer: Verifier,
    now: Moment,
) -> (Permit<A>, impl FnOnce()) {
    let bench = Bench { t0: now, ..Bench::new("") };
    let session = bench.mint(None).session;
    let permit = Permit::new(action, lease::Lease::new(&session, None, None), issuer);
    (permit, move || assert!(bench.sessions.revoke(&session.id, now)))
}

#[derive(Default)]
struct Trail {
    rules: Mutex<Vec<Option<String>>>,
    broken: Mutex<bool>,
}

impl Sink for Trail {
    fn decided(&self, record: &Record<'_>) -> Result<(), Unrecorded> {
        lock(&self.rules).push(record.rule.map(str::to_owned));
        if *lock(&self.broken) { Err(Unrecorded) } else { Ok(()) }
    }

    fn ended(&self, _: &Record<'_>) {}
}

pub(super) struct Bench {
    pub(super) engine: Authorizer,
    pub(super) sessions: Sessions,
    pub(super) policy: Policy,
    trail: Arc<Trail>,
    pub(super) t0: Moment,
}

/// A rule for the role `r`. A room is a digit, `*`, or `v` for the role's variable.
pub(super) fn rule(effect: &str, tool: &str, rooms: &str) -> String {
    let spell = |c: char| match c {
        '*' => "*".to_owned(),
        'v' => "{v}".to_owned(),
        digit => room(digit as u8 - b'0').to_string(),
    };
    let rooms: Vec<String> = rooms.chars().map(spell).collect();
    format!("[[roles.r.{effect}]]\ntarget = 't'\ntools = ['{tool}']\nrooms = {rooms:?}\n")
}

impl Bench {
    pub(super) fn new(rules: &str) -> Self {
        Self::with_calls(rules, 2)
    }

    pub(super) fn with_calls(rules: &str, max_calls: u32) -> Self {
        let text =
            format!("version = 1\n[roles.r]\nttl = '100s'\nvars = {{ v = 'uuid' }}\n{rules}");
        let source = Source::new(Path::new("/test.toml"), text);
        let operations = TOOLS.map(|name| Operation { name, attributes: &["room"] });
        let targets = vec![TargetSchema::new("t", operations.into(), &SELECTORS).into()];
        let (catalog, mut diagnostics) = (
            Catalog {
                targets,
                tables: Vec::new(),
                selectors: SELECTORS.iter().collect(),
                learns: false,
            },
            Diagnostics::default(),
        );
        let mut policy =
            Policy::read(Document::parse(&source).unwrap(), &catalog, &mut diagnostics);
        assert!(!diagnostics.has_errors(), "{}", source.render(&diagnostics));
        (policy.limits.max_sessions, policy.limits.max_calls) = (Count(2), Count(max_calls as _));
        let trail = Arc::new(Trail::default());
        let engine = Engine::new(&policy.limits, policy.roles.clone(), trail.clone());
        let t0 = Moment { steady: std::time::Instant::now(), wall: std::time::UNIX_EPOCH + SECOND };
        Self { engine: engine.authorizer(), sessions: engine.sessions(), policy, trail, t0 }
    }

    fn request(&self, variable: Option<u8>) -> NewSession {
        let role = self.policy.roles.select(None).unwrap().clone();
        let vars: Vars = variable.iter().map(|n| ("v".into(), room(*n).to_string())).collect();
        NewSession::new(role, vars)
    }

    pub(super) fn mint(&self, variable: Option<u8>) -> Minted {
        self.sessions.mint(self.request(variable), self.t0).unwrap()
    }

    fn attempt(&self, token: &Token, action: Request<'_>, now: Moment) -> Result<(), Refusal> {
        self.engine.authorize(&self.engine.authenticate(token, 0, now)?, action, now).map(drop)
    }

    pub(super) fn allowed(&self, token: &Token, tool: &'static str) -> Vec<u8> {
        (1..=4).filter(|n| self.attempt(token, using(tool, *n), self.t0).is_ok()).collect()
    }
}

#[test]
fn an_allow_grants_only_what_it_lists_and_a_deny_beats_it() {
    let bench = Bench::new(&(rule("allow", "post", "12v") + &rule("deny", "post", "2")));
    let token = bench.mint(Some(3)).token;
    assert_eq!(bench.allowed(&token, "post"), [1, 3]);
    assert_eq!(lock(&bench.trail.rules)[1..3], [Some("allow#1".into()), Some("deny#1".into())]);
    assert!(bench.allowed(&token, "read").is_empty());
}

#[test]
fn a_deny_that_lists_nothing_covers_its_target() {
    let bench = Bench::new(&(rule("allow", "post", "*") + "[[roles.r.deny]]\ntarget = 't'"));
    let token = bench.mint(None).token;
    assert!(bench.allowed(&token, "post").is_empty());
    assert!(
        !bench
            .engine
            .authenticate(&token, 0, bench.t0)
            .unwrap()
            .session()
            .authority()
            .lists(&using("post", None))
    );
}

#[test]
fn an_unset_variable_closes_an_allow_and_widens_a_deny() {
    let rules =
        rule("allow", "post", "1v") + &rule("allow", "read", "*") + &rule("deny", "read", "v");
    let bench = Bench::new(&rules);
    let (unset, set) = (bench.mint(None).token, bench.mint(Some(2)).token);
    assert_eq!([bench.allowed(&unset, "post"), bench.allowed(&unset, "read")], [[0; 0]; 2]);
    assert_eq!(bench.allowed(&set, "read"), [1, 3, 4]);
    assert!(
        bench
            .engine
            .authenticate(&unset, 0, bench.t0)
            .unwrap()
            .session()
            .authority()
            .lists(&using("post", None))
    );
}

#[test]
fn a_rate_is_shared_by_sessions_and_refills() {
    let bench = Bench::new(&(rule("allow", "post", "*") + "rate = '2/10s'"));
    let (first, second) = (bench.mint(None).token, bench.mint(None).token);
    let post = |token, after| bench.attempt(token, using("post", 1), bench.t0 + after * SECOND);
    assert_eq!([post(&first, 0), post(&second, 0)], [Ok(()), Ok(())]);
    let refusal = post(&second, 1).unwrap_err();
    assert_eq!((refusal.code, refusal.retry_after), (Code::RateLimited, Some(4 * SECOND)));
    assert_eq!([post(&first, 5).is_ok(), post(&first, 5).is_ok()], [true, false]);
}

#[test]
fn every_matching_rate_is_charged_once_or_none_is() {
    let rules = rule("allow", "post", "*")
        + "rate = '2/h'\n"
        + &rule("allow", "post", "1")
        + "rate = '1/h'";
    let bench = Bench::new(&rules);
    let token = bench.mint(None).token;
    let caller = bench.engine.authenticate(&token, 0, bench.t0).unwrap();
    for _step in 0..3 {
        assert!(bench.engine.authorize(&caller, using("post", 1), bench.t0).is_ok());
    }
    // The second rule refuses room 1, at no cost to the first, which has one call left.
    assert_eq!(bench.allowed(&token, "post"), [2]);
}

#[test]
fn a_token_expires_by_either_clock() {
    let bench = Bench::new(&rule("allow", "post", "*"));
    let (token, t0) = (bench.mint(None).token, bench.t0);
    let end = t0 + 100 * SECOND;
    assert!(bench.attempt(&token, using("post", 1), t0 + 99 * SECOND).is_ok());
    for late in [Moment { wall: end.wall, ..t0 }, Moment { steady: end.steady, ..t0 }] {
        assert_eq!(
            bench.attempt(&token, using("post", 1), late).unwrap_err().code,
            Code::SessionExpired
        );
    }
}

#[test]
fn revocation_reaches_a_request_that_is_under_way() {
    let bench = Bench::new(&rule("allow", "post", "*"));
    let Minted { session, token } = bench.mint(None);
    let caller = bench.engine.authenticate(&token, 0, bench.t0).unwrap();
    assert!(bench.sessions.revoke(&session.id, bench.t0));
    let refusal = bench.engine.authorize(&caller, using("post", 1), bench.t0).unwrap_err();
    assert_eq!(refusal.code, Code::SessionExpired);
    assert!(bench.sessions.rotate(&session, bench.t0).is_err());
}

#[test]
fn a_rotated_token_keeps_its_own_expiry() {
    let bench = Bench::new("");
    let configured =
        NewSession { kind: SessionKind::Configured("s".into()), ..bench.request(None) };
    let Minted { session, token: old } = bench.sessions.mint(configured, bench.t0).unwrap();
    let new = bench.sessions.rotate(&session, bench.t0 + 50 * SECOND).unwrap();
    let works =
        |token, after| bench.engine.authenticate(token, 0, bench.t0 + after * SECOND).is_ok();
    assert_eq!([works(&old, 99), works(&old, 100), works(&new, 149)], [true, false, true]);
    // As after a long sleep: every token is dead, and the session is not.
    assert!(bench.sessions.rotate(&session, bench.t0 + 999 * SECOND).is_ok());
}

#[test]
fn sessions_calls_and_ttl_are_bounded() {
    let bench = Bench::new("");
    let (token, _second) = (bench.mint(None).token, bench.mint(None));
    let mint = |new, after| {
        bench.sessions.mint(new, bench.t0 + after * SECOND).map(drop).map_err(|e| e.code)
    };
    assert_eq!(mint(bench.request(None), 0), Err(Code::Overloaded));

    let call = || bench.engine.authenticate(&token, 0, bench.t0).map_err(|refusal| refusal.code);
    let in_flight = [call().unwrap(), call().unwrap()];
    assert_eq!(call().unwrap_err(), Code::Overloaded);
    drop(in_flight);
    assert!(call().is_ok());

    let too_long = NewSession { ttl: Some(Period::seconds(101)), ..bench.request(None) };
    assert_eq!(mint(too_long, 100), Err(Code::InvalidRequest));
    assert_eq!(mint(bench.request(None), 100), Ok(()));
    assert_eq!(call().unwrap_err(), Code::SessionExpired);
}

#[test]
fn what_cannot_be_recorded_is_refused_but_can_be_revoked() {
    let bench = Bench::new(&rule("allow", "post", "*"));
    let Minted { session, token } = bench.mint(None);
    *lock(&bench.trail.broken) = true;
    assert_eq!(bench.attempt(&token, using("post", 1), bench.t0).unwrap_err().code, Code::Internal);
    assert!(bench.sessions.mint(bench.request(None), bench.t0).is_err());
    assert!(bench.sessions.revoke(&session.id, bench.t0));
}

fn any_rule(effect: &'static str) -> impl Strategy<Value = String> {
    (0..TOOLS.len(), "[123v*]{1,3}").prop_map(move |(tool, list)| rule(effect, TOOLS[tool], &list))
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn a_deny_never_allows_more_and_lists_agree_with_decisions(
        rules in prop::collection::vec(prop_oneof![3 => any_rule("allow"), 1 => any_rule("deny")], 0..6),
        deny in any_rule("deny"),
        variable in prop::option::of(1..=4u8),
    ) {
        let (before, after) = (Bench::new(&rules.concat()), Bench::new(&(rules.concat() + &deny)));
        let (wide, narrow) = (before.mint(variable).token, after.mint(variable).token);
        let caller = after.engine.authenticate(&narrow, 0, after.t0).unwrap();
        for tool in TOOLS {
            let allowed = after.allowed(&narrow, tool);
            prop_assert!(allowed.iter().all(|n| before.allowed(&wide, tool).contains(n)));
            let listed = caller.session().authority().allowed_uuids(&using(tool, None));
            let listed: Vec<u8> = (1..=4).filter(|n| listed.contains(&room(*n))).collect();
            prop_assert_eq!(&listed, &allowed);
            prop_assert!(allowed.is_empty() || caller.session().authority().lists(&using(tool, None)));
        }
    }
}
