//! The folder, and journals that cannot be used.

use std::fs;

use keystile::journal::Journal;

use super::{keyed, kill, world};
use crate::support::{World, eventually, finish};

/// Checks that `serve` and `doctor` both say why, and that neither changes the file or posts.
async fn assert_refused(world: &World, saying: &str) {
    let path = world.journals().remove(0);
    let (bytes, sent) = (fs::read(&path).unwrap(), world.relay.received("EVENT"));
    let served = finish(&mut world.keystile(&["serve"])).await;
    served.assert_failed(1, &format!("the journal {} is {saying}", path.display()));
    let examined = finish(&mut world.keystile(&["doctor"])).await;
    assert!(examined.code == Some(1) && examined.stdout.contains(saying), "{examined:?}");
    assert!(fs::read(&path).unwrap() == bytes, "the journal was changed");
    assert_eq!(world.relay.received("EVENT"), sent);
}

#[tokio::test]
async fn a_damaged_journal_is_refused_and_left_as_it_is() {
    let world = world().await;
    let mut sidecar = world.serve().await;
    let id = sidecar.agent.post(keyed("k", "once")).await;
    kill(&mut sidecar.child).await;
    let path = world.journals().remove(0);
    let whole = fs::read(&path).unwrap();

    // Only the last commit has this word, so falling back on the one before would hide the damage.
    let mut flipped = whole.clone();
    flipped[memchr::memmem::find(&whole, br#""stored""#).unwrap()] ^= 1;
    for damaged in [&flipped, &whole[..whole.len() / 2], &whole[..100], b"text", b""] {
        fs::write(&path, damaged).unwrap();
        assert_refused(&world, "damaged").await;
    }
    fs::write(&path, whole).unwrap();
    assert_eq!(world.serve().await.agent.post(keyed("k", "once")).await, id);
}

#[tokio::test]
async fn a_newer_journal_is_refused_and_left_as_it_is() {
    let world = world().await;
    world.serve().await.stop().await;
    let path = world.journals().remove(0);
    fs::copy(&path, world.path("newer")).unwrap();
    let database = redb::Database::open(world.path("newer")).unwrap();
    let transaction = database.begin_write().unwrap();
    let meta = redb::TableDefinition::<&str, u64>::new("meta");
    transaction.open_table(meta).unwrap().insert("format", 2).unwrap();
    transaction.commit().unwrap();
    // A copy of an open database is what a crash leaves, and redb would repair that in place.
    fs::copy(world.path("newer"), &path).unwrap();
    assert_refused(&world, "from a newer Keystile").await;
}

#[tokio::test]
async fn a_full_journal_takes_no_more_and_its_file_can_still_be_opened() {
    let (folder, journal) = (tempfile::tempdir().unwrap(), Journal::default());
    journal.open(folder.path(), "full").unwrap();
    // Just over a power of two, a record wastes the most room.
    for round in 0..4 {
        let fits = |n: &u8| journal.put(&n.to_string(), vec![round; 66_000].into()).is_ok();
        assert_eq!((0..99).take_while(fits).count(), (5 << 20) / 66_002);
        eventually("it is written", async || journal.flush().await.is_ok()).await;
    }
    fs::copy(folder.path().join("full.redb"), folder.path().join("copy.redb")).unwrap();
    let copy = Journal::default();
    copy.open(folder.path(), "copy").unwrap();
    assert!(copy.read("") == journal.read(""));
}

#[tokio::test]
async fn a_second_serve_is_refused_unless_it_has_another_key() {
    let world = world().await;
    let first = world.serve().await;
    let mut second = world.keystile(&["serve"]);
    let refused = finish(second.env("KEYSTILE_LISTEN_CONTROL", "control2")).await;
    refused.assert_failed(1, "another process is using the journal");
    assert_eq!(world.read("token"), first.agent.token);
    world.assert_nothing_sent();
    let examined = finish(&mut world.keystile(&["doctor"])).await.stdout;
    assert!(examined.contains("state can be used"), "{examined}");

    let other = World::new().await;
    other.edit_policy("version = 1", &format!("version = 1\nstate = {:?}", world.path("state")));
    other.serve().await.agent.post(keyed("k", "one agent's")).await;
    first.agent.post(keyed("k", "another agent's")).await;
}

#[tokio::test]
async fn the_folder_is_private_and_only_serving_makes_it() {
    let world = world().await;
    fs::create_dir(world.path("home")).unwrap();
    for command in ["check", "doctor"] {
        finish(world.keystile(&[command]).env("HOME", world.path("home"))).await;
        assert!(!world.path("state").exists());
        assert_eq!(fs::read_dir(world.path("home")).unwrap().count(), 0);
    }
    let sidecar = world.serve().await;
    sidecar.agent.post(keyed("a private name", "hello")).await;
    sidecar.stop().await;
    assert_eq!((world.mode("state"), world.mode("state/journal")), (0o700, 0o700));
    for entry in fs::read_dir(world.path("state/journal")).unwrap() {
        let path = entry.unwrap().path();
        assert_eq!(world.mode(path.to_str().unwrap()), 0o600);
        assert_eq!(memchr::memmem::find(&fs::read(path).unwrap(), b"a private name"), None);
    }

    world.set_mode("state", 0o755);
    assert!(world.serve().await.stop().await.contains("other users can enter the state folder"));
    fs::remove_dir_all(world.path("state/journal")).unwrap();
    world.serve().await.stop().await;
    assert_eq!(world.mode("state"), 0o700);
}

#[tokio::test]
async fn the_folder_may_hold_nothing_that_the_agent_needs() {
    let world = world().await;
    let policy = world.read("keystile.toml");
    for (from, to, saying) in [
        ("'state'", "'.'", "a folder of its own"),
        ("\"token\"", "'state/token'", "a folder of its own"),
        ("'state'", "true", "state = \"PATH\""),
    ] {
        world.write("keystile.toml", policy.replace(from, to));
        finish(&mut world.keystile(&["check"])).await.assert_failed(2, saying);
    }
    world.write("keystile.toml", policy);
    world.write("state", "a file");
    finish(&mut world.keystile(&["serve"])).await.assert_failed(1, "cannot make the state folder");
    world.assert_nothing_sent();
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs user namespaces"]
async fn it_and_the_default_are_made_before_a_launch_and_hidden_from_it() {
    for (variable, default) in [("HOME", ".local/state/keystile"), ("XDG_STATE_HOME", "keystile")] {
        let (world, default) = (world().await, format!("home/{default}"));
        fs::create_dir(world.path("home")).unwrap();
        let launch = async |script: &str| {
            finish(world.run(&["sh", "-c", script]).env(variable, world.path("home"))).await
        };
        launch("true").await.success();
        assert_eq!((world.mode("state"), world.mode(&default)), (0o700, 0o700));

        world.write("state/login", "private");
        world.write(&format!("{default}/login"), "private");
        let script = format!("cat state/login {default}/login; touch state/new {default}/new");
        let pried = launch(&script).await;
        assert_eq!(pried.stdout, "");
        assert!(pried.stderr.contains(r#""protection_level":"confined""#), "{}", pried.stderr);
        assert!(!world.path("state/new").exists() && !world.path(&default).join("new").exists());
    }
}
