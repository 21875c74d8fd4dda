//! Seeded random policies and requests must get the same outcomes as they did from release 0.1.0.
//!
//! By default the binary under test is compared with the outcomes in `recorded/`. With another
//! binary's path, it is compared with that binary instead, on any number of cases:
//!
//! ```sh
//! DIFFERENTIAL_BINARY=/path/to/keystile DIFFERENTIAL_SEED=2 DIFFERENTIAL_COUNT=200 \
//!     cargo test --test suite differential
//! ```
//!
//! After a change to a generator or to `observe`, build the release and record again:
//!
//! ```sh
//! DIFFERENTIAL_BINARY=/path/to/keystile DIFFERENTIAL_RECORD=1 cargo test --test suite differential
//! ```

mod buzz;
mod case;
mod loading;
mod observe;
mod servers;

use std::{env, fs};

use keystile::policy::{PatternSyntax, Uris};
use sha2::{Digest, Sha256};

use crate::support::BINARY;
use crate::support::random::Random;
use case::Case;
use observe::observe;

const RECORDED_SEED: u64 = 1;
const MAX_REPORTED: usize = 5;

/// One kind of case, with its own recording.
struct CaseKind {
    name: &'static str,
    generate: fn(&mut Random) -> Case,
    /// How many cases the recording has.
    count: usize,
    /// At least so many recorded outcomes must have each of these texts, with `…` for any text.
    must_have: &'static [(usize, &'static str)],
}

impl CaseKind {
    fn cases(&self, seed: u64, count: usize) -> impl Iterator<Item = Case> {
        (0..count).map(move |number| (self.generate)(&mut Random::for_case(seed, number)))
    }

    fn path(&self) -> String {
        format!(
            "{}/tests/suite/differential/recorded/{}.txt",
            env!("CARGO_MANIFEST_DIR"),
            self.name
        )
    }

    async fn run(&self) {
        let number = |name| env::var(name).ok().map(|text| text.parse::<usize>().expect(name));
        let (seed, count) = (number("DIFFERENTIAL_SEED"), number("DIFFERENTIAL_COUNT"));
        match (env::var("DIFFERENTIAL_BINARY"), env::var_os("DIFFERENTIAL_RECORD")) {
            (Ok(other), None) => {
                let seed = seed.map_or(RECORDED_SEED, |seed| seed as u64);
                for case in self.cases(seed, count.unwrap_or(self.count)) {
                    compare(&case, &observe(&other, &case).await, &observe(BINARY, &case).await);
                }
            }
            _ if seed.is_some() || count.is_some() => {
                panic!("a seed or count is for a live comparison")
            }
            (Ok(release), Some(_)) => self.record(&release).await,
            (Err(_), Some(_)) => panic!("set DIFFERENTIAL_BINARY to the release's path"),
            (Err(_), None) => self.replay().await,
        }
    }

    async fn record(&self, release: &str) {
        let mut text = format!(
            "# What release 390cad1 answered to generated cases, with seed {RECORDED_SEED}. A program wrote this:\n\
             # ../mod.rs says how to record it again, and ../observe.rs what a line means.\n"
        );
        for case in self.cases(RECORDED_SEED, self.count) {
            text +=
                &format!("\n{}\n{}\n", heading(&case), observe(release, &case).await.join("\n"));
        }
        fs::write(self.path(), &text).unwrap();
        self.assert_varied(&text);
    }

    async fn replay(&self) {
        let text = fs::read_to_string(self.path()).unwrap();
        self.assert_varied(&text);
        let blocks: Vec<&str> = text.split("\n\n").skip(1).collect();
        assert_eq!(blocks.len(), self.count);
        for (case, block) in self.cases(RECORDED_SEED, self.count).zip(blocks) {
            let lines: Vec<String> = block.lines().map(str::to_owned).collect();
            assert_eq!(lines[0], heading(&case), "the generator has changed; record again");
            compare(&case, &lines[1..], &observe(BINARY, &case).await);
        }
    }

    fn assert_varied(&self, recording: &str) {
        for (least, pattern) in self.must_have {
            let has = |line: &&str| {
                pattern
                    .split('…')
                    .try_fold(*line, |rest, part| Some(rest.split_once(part)?.1))
                    .is_some()
            };
            let count = recording.lines().filter(has).count();
            assert!(count >= *least, "only {count} outcomes in {} have {pattern:?}", self.name);
        }
    }
}

/// Ties a block of outcomes to the case that it was recorded for.
fn heading(case: &Case) -> String {
    let requests = case.requests.iter().map(|(session, request)| format!("{session} {request}"));
    let sessions = case.sessions.iter().map(ToString::to_string);
    let all = sessions.chain(requests).fold(case.roles.clone(), |all, line| all + &line);
    format!("case {}", hex::encode(&Sha256::digest(all)[..4]))
}

/// Unlike in 0.1.0, `"*"` takes a URI that is not canonical, so a `deny` of its scheme fires on one, and the audit line names that rule.
fn only_names_a_deny(request: &str, expected: &str, got: &str) -> bool {
    let is_odd = |rest: &str| {
        Uris.objection(rest.split('"').next().unwrap()).is_some() || rest.contains('\\')
    };
    let unnamed = regex_lite::Regex::new(r"deny \S+ denied").unwrap();
    request
        .split("://")
        .zip(request.split("://").skip(1))
        .any(|(before, after)| is_odd(&format!("{}://{after}", before.rsplit('"').next().unwrap())))
        && unnamed.replace_all(got, "deny - denied")
            == unnamed.replace_all(expected, "deny - denied")
}

/// Panics with the first differences, each with its request and its role's rules.
fn compare(case: &Case, expected: &[String], got: &[String]) {
    assert_eq!(got[0], expected[0], "{}, with these roles:\n{}", heading(case), case.roles);
    assert_eq!(got.len(), expected.len());
    let outcomes = case.requests.iter().zip(expected[1..].iter().zip(&got[1..])).enumerate();
    let different: Vec<_> = outcomes
        .filter(|(_, ((_, request), (expected, got)))| {
            expected != got && !only_names_a_deny(&request.to_string(), expected, got)
        })
        .collect();
    let mut report = String::new();
    for (number, ((session, request), (expected, got))) in different.iter().take(MAX_REPORTED) {
        let session = &case.sessions[*session];
        report += &format!(
            "\nrequest {number}: {request}\n      by: {session}\nexpected: {expected}\n     got: {got}\n{}",
            case.tables_of(&session.role)
        );
    }
    let count = different.len();
    assert!(
        count == 0,
        "{}: {count} outcomes differ. A to D are {:?}.\n{report}",
        heading(case),
        case::CHANNELS
    );
}

#[tokio::test]
async fn buzz_and_activity_rules_decide_as_in_the_release() {
    let must_have = &[
        (200, "ok…| buzz … allow allow#"),
        (50, "| buzz … deny deny#"),
        (100, "| buzz … deny - denied"),
        (50, "| buzz … rate_limited"),
        (20, "| activity turn_started allow"),
        (5, "| activity turn_started deny deny#"),
        (10, "| activity turn_started deny - denied"),
        (3, "| activity … rate_limited"),
        (20, "explain exits with 0"),
        (20, "explain exits with 1"),
    ];
    CaseKind { name: "buzz", generate: buzz::case, count: 12, must_have }.run().await;
}

#[tokio::test]
async fn server_rules_decide_as_in_the_release() {
    let must_have = &[
        (80, "| s read allow"),
        (20, "| s prompts/get allow"),
        (30, "| s resources/read allow"),
        (20, "| s completion/complete allow"),
        (80, "| s … deny deny#"),
        (200, "| s … deny - denied"),
        (30, "| s … rate_limited"),
        (10, "explain exits with 0"),
        (20, "explain exits with 1"),
    ];
    CaseKind { name: "servers", generate: servers::case, count: 10, must_have }.run().await;
}

#[tokio::test]
async fn the_actors_profile_is_a_ceiling_as_in_the_release() {
    let must_have = &[
        (10, "ok | actor poll_coordination_bus allow"),
        (10, "ok | actor resources/read allow"),
        (5, "| actor … deny deny#"),
        (30, "| actor … deny - denied"),
        (10, "explain exits with 0"),
        (20, "explain exits with 1"),
    ];
    CaseKind { name: "actor", generate: servers::actor_case, count: 4, must_have }.run().await;
}

#[tokio::test]
async fn a_rule_loads_or_is_refused_as_in_the_release() {
    let must_have = &[(30, "check exits with 0"), (60, "check exits with 2")];
    CaseKind { name: "loading", generate: loading::case, count: 160, must_have }.run().await;
}
