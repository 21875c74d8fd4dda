//! The chain, its checkpoints, and `keystile audit verify`.

use nostr::key::Keys;

use crate::support::random::Random;
use crate::support::{Ended, World, finish};

const RELEASED: &str = r#"{"time":"2026-12-25T12:00:00.101Z","session":"ses_d2e2add8e358ecc4","role":"assistant","target":"buzz","action":"send_message","decision":"allow","rule":"chat"}"#;

/// Four writers' lines. It is stored, since a new file differs from run to run, and so would its seeded edits.
const SIGNED: &str = include_str!("signed.jsonl");
const SIGNER: &str = "1f60c0dffbecbc8440f3cfe223988a04bffd77884b4e9558374133e850884f0b";

/// Gives the audit key's public half too.
async fn signing() -> (World, String) {
    let (world, key) = (World::new().await, Keys::generate());
    world.write("audit.key", key.secret_key().to_secret_hex());
    world.set("log", "audit_key = { file = 'audit.key' }");
    (world, key.public_key().to_hex())
}

async fn verify(world: &World, words: &[&str]) -> Ended {
    finish(world.keystile(&["audit", "verify"]).args(words)).await
}

/// Whether a break that `verify` reported names this line of the file `edited`.
fn names(ended: &Ended, number: usize) -> bool {
    let mut breaks = ended.stdout.lines().filter(|it| it.starts_with("edited:"));
    let place = format!("edited:{number}");
    ended.code == Some(1)
        && breaks.any(|it| it.split([' ', ';']).any(|word| word.trim_end_matches(':') == place))
}

#[tokio::test]
async fn writers_share_a_file_and_a_changed_chain_id_is_named_on_any_line() {
    let (world, key) = signing().await;
    let sidecar = world.serve().await;
    // It writes before the sidecar's second line, so the two chains begin side by side.
    finish(&mut world.run(&["true"])).await.success();
    sidecar.agent.say("a").await;
    sidecar.stop().await;
    assert!(verify(&world, &["audit.jsonl", "--key", &key]).await.success().starts_with("ok"));
    let text = world.read("audit.jsonl");
    for (at, line) in world.audit().iter().enumerate() {
        let mut lines = Vec::from_iter(text.lines().map(String::from));
        lines[at] = lines[at].replace(line["chain"].as_str().unwrap(), "0011223344556677");
        world.write("edited", lines.join("\n"));
        let ended = verify(&world, &["edited", "--key", &key]).await;
        assert!(names(&ended, at + 1), "line {}: {ended:?}", at + 1);
        let mut blamed = ended.stdout.lines().filter(|it| it.contains("chain id was changed"));
        assert!(blamed.all(|it| it.starts_with(&format!("edited:{}:", at + 1))), "{ended:?}");
    }
}

#[tokio::test]
async fn any_edit_of_one_line_of_a_signed_file_is_named() {
    let world = World::new().await;
    world.write("whole", SIGNED);
    assert!(verify(&world, &["whole", "--key", SIGNER]).await.success().starts_with("ok"));
    let lines = Vec::from_iter(SIGNED.lines().map(Vec::from));
    for case in 0..300 {
        let (mut random, mut edited) = (Random::for_case(18, case), lines.clone());
        let at = random.below(lines.len());
        let (place, byte) = (random.below(lines[at].len()), random.pick(b"0aA \",:}\\\xff\r\n"));
        match random.below(8) {
            0 => drop(edited[at].remove(place)),
            1 => edited[at].insert(place, byte),
            2 => edited.insert(at, RELEASED.into()),
            3 => edited.insert(at, lines[at].clone()),
            _ => edited[at][place] = byte,
        }
        if edited == lines {
            continue;
        }
        world.write("edited", [edited.join(&b'\n'), vec![b'\n']].concat());
        let ended = verify(&world, &["edited", "--key", SIGNER]).await;
        assert!(names(&ended, at + 1), "case {case}, line {}: {ended:?}", at + 1);
    }
}

#[tokio::test]
async fn a_removed_or_moved_line_is_named_and_the_rest_is_still_checked() {
    let (world, key) = signing().await;
    let sidecar = world.serve().await;
    for text in ["a", "b", "c", "d"] {
        sidecar.agent.say(text).await;
    }
    sidecar.stop().await;
    let text = world.read("audit.jsonl");
    let mut lines = Vec::from_iter(text.lines());
    lines.remove(1);
    lines.swap(5, 6);
    world.write("edited", lines.join("\n"));
    let shown = verify(&world, &["edited", "--key", &key]).await.stdout;
    assert!(
        shown.starts_with("edited:2: ")
            && shown.contains("\nedited:6: ")
            && shown.ends_with("checkpoints: 1\n"),
        "{shown}"
    );
    world.write("headless", text.split_once('\n').unwrap().1);
    assert!(verify(&world, &["headless"]).await.stdout.starts_with("headless:1: "));
}

#[tokio::test]
async fn the_chain_goes_on_across_a_rotation_and_a_restart() {
    let (world, key) = signing().await;
    let sidecar = world.serve().await;
    std::fs::rename(world.path("audit.jsonl"), world.path("audit.1")).unwrap();
    assert_eq!(sidecar.reload().await, "applied");
    sidecar.stop().await;
    let first_run = world.read("audit.jsonl");
    world.serve().await.stop().await;
    assert!(
        verify(&world, &["audit.1", "audit.jsonl", "--key", &key])
            .await
            .success()
            .starts_with("ok")
    );
    assert!(verify(&world, &["audit.jsonl"]).await.success().contains("a file that was not given"));
    world.write("later", world.read("audit.jsonl").replace(&first_run, ""));
    assert_eq!(verify(&world, &["audit.1", "later"]).await.code, Some(1));

    let chain = world.audit()[0]["chain"].as_str().unwrap().to_owned();
    world.write("edited", first_run.replacen(&chain, "0011223344556677", 1));
    for files in [&["edited"][..], &["audit.1", "edited"]] {
        let ended = verify(&world, files).await;
        assert!(names(&ended, 1), "{ended:?}");
    }
}

#[tokio::test]
async fn only_the_given_key_counts_and_unsigned_lines_are_told_of() {
    let (world, key) = signing().await;
    let sidecar = world.serve().await;
    sidecar.agent.say("").await;
    assert!(
        verify(&world, &["audit.jsonl"])
            .await
            .success()
            .contains("last 2 line(s), up to audit.jsonl:2, are unsigned")
    );
    assert_eq!(verify(&world, &["audit.jsonl", "--key", &key]).await.code, Some(1));
    sidecar.stop().await;
    let other = verify(&world, &["audit.jsonl", "--key", &world.owner.public_key().to_hex()]).await;
    assert!(other.code == Some(1) && other.stdout.contains("signed by another key"));
    verify(&world, &["absent"]).await.assert_failed(1, "cannot read absent");

    world.write("audit.key", world.secret_hex());
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "Nostr key");
}

#[tokio::test]
async fn a_released_file_still_reads_and_is_added_to() {
    let (world, key) = signing().await;
    world.write("audit.jsonl", format!("{RELEASED}\n{RELEASED}\n"));
    assert!(
        verify(&world, &["audit.jsonl"])
            .await
            .success()
            .contains("the first 2 line(s) have no chain")
    );
    finish(&mut world.run(&["true"])).await.success();
    assert!(verify(&world, &["audit.jsonl", "--key", &key]).await.success().contains("\nok"));
}

#[tokio::test]
async fn a_line_that_claims_a_writer_of_its_own_fails_unless_unsigned_lines_are_allowed() {
    let (world, key) = signing().await;
    finish(&mut world.run(&["true"])).await.success();
    let forged = r#"{"target":"approval","action":"approve","chain":"0011223344556677","seq":1}"#;
    world.write("edited", world.read("audit.jsonl").replacen('\n', &format!("\n{forged}\n"), 1));
    let ended = verify(&world, &["edited", "--key", &key]).await;
    assert!(ended.code == Some(1) && ended.stdout.contains("edited:2, are unsigned"), "{ended:?}");
    verify(&world, &["edited", "--key", &key, "--allow-unsigned"]).await.success();
}
