//! Reading the key as people store it.

use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use nostr::nips::nip49::{EncryptedSecretKey, KeySecurity};
use serde_json::{Value, json};

use crate::support::{World, finish};

async fn assert_loads(world: &World, what: &str) {
    let printed = finish(&mut world.keystile(&["check", "--json"])).await;
    let result: Value = serde_json::from_str(&printed.success()).unwrap();
    assert_eq!(result["public_key"], json!(world.agent.public_key()), "{what}");
    assert_eq!(result["owner"], json!(world.owner.public_key()), "{what}");
}

#[tokio::test]
async fn a_key_file_loads_however_it_was_saved() {
    let world = World::new().await;
    let (hex, nsec) = (world.secret_hex(), world.nsec());
    for text in [
        format!("{hex}\n"),
        format!("\u{feff}{}\r\n\r\n", hex.to_uppercase()),
        format!("  \"{nsec}\" \n"),
        format!("'{}'", nsec.to_uppercase()),
        format!("BUZZ_PRIVATE_KEY={hex}\n"),
        format!("# the agent\r\nexport BUZZ_PRIVATE_KEY=\"{nsec}\" # rotated\r\n"),
        format!("BUZZ_PRIVATE_KEY = '{hex}'"),
    ] {
        world.write("agent.key", &text);
        assert_loads(&world, &text).await;
    }
    let from_powershell = format!("\u{feff}{nsec}\r\n");
    world.write(
        "agent.key",
        from_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_loads(&world, "UTF-16").await;
}

#[tokio::test]
async fn an_owner_tag_loads_however_it_was_saved_and_only_for_its_agent() {
    let world = World::new().await;
    let mut tag = world.owner_tag();
    let compact = json!(tag).to_string();
    tag[1] = world.owner.public_key().to_bech32().unwrap();
    for text in [format!("{:#}\n", json!(tag)), format!("BUZZ_AUTH_TAG='{compact}'\n")] {
        world.write("owner.tag", &text);
        assert_loads(&world, &text).await;
    }
    world.write("agent.key", Keys::generate().secret_key().to_secret_hex());
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "issued for another agent");

    world.edit_policy(r#"{ file = "owner.tag" }"#, r#"{ env = "BUZZ_AUTH_TAG", optional = true }"#);
    finish(&mut world.keystile(&["check"])).await.success();
    finish(world.keystile(&["check"]).env("BUZZ_AUTH_TAG", "")).await.success();
}

#[tokio::test]
async fn an_encrypted_key_needs_its_passphrase_which_the_child_never_sees() {
    let world = World::new().await;
    let encrypted =
        EncryptedSecretKey::new(world.agent.secret_key(), " open sesame", 4, KeySecurity::Medium);
    let encrypted = encrypted.unwrap().to_bech32().unwrap();
    world.write("agent.key", &encrypted);
    finish(&mut world.keystile(&["check"])).await.assert_failed(2, "no passphrase was given");

    world.set("identity", "passphrase = { env = 'PHRASE' }");
    finish(world.keystile(&["check"]).env("PHRASE", "wrong"))
        .await
        .assert_failed(2, "does not open the key");
    let mut run = world.run(&["env"]);
    run.envs([("PHRASE", " open sesame\n"), ("COPY", &encrypted), ("ALSO", " open sesame")]);
    let seen = finish(&mut run).await.success();
    assert!(!seen.contains("sesame") && !seen.contains("ncryptsec"), "{seen}");
}

#[tokio::test]
async fn a_bad_key_is_explained_and_never_quoted() {
    let world = World::new().await;
    let hex = world.secret_hex();
    let most_of_it = hex.split_at(60).0;
    for (text, cause) in [
        (most_of_it.to_owned(), "does not hold a key"),
        ("0".repeat(64), "does not hold a key"),
        (format!("nsec1{}", "q".repeat(58)), "does not hold a key"),
        (world.agent.public_key().to_bech32().unwrap(), "holds a public key"),
        (format!("{hex}\n{hex}\n"), "one value"),
        (" \n".into(), "is empty"),
        (hex.repeat(1000), "larger than the limit"),
    ] {
        world.write("agent.key", text);
        let ended = finish(&mut world.keystile(&["check"])).await;
        ended.assert_failed(2, cause);
        assert!(ended.stderr.contains("keystile.toml:16:") && !ended.stderr.contains(most_of_it));
    }
}

#[tokio::test]
async fn a_secret_pasted_into_the_policy_is_refused_and_never_shown() {
    let world = World::new().await;
    let (hex, nsec) = (world.secret_hex(), world.nsec());
    let original = world.read("keystile.toml");
    for line in [
        format!("key = '{hex}'"),
        format!("key = {nsec}"),
        format!("key = \"{}", nsec.to_uppercase()),
        format!("key = {{ file = '{hex}' }}"),
        format!("key = {{ env = '{nsec}' }}"),
        format!("key = {{ file = 'agent.key', optional = '{hex}' }}"),
        format!("{hex} = 1"),
        "passphrase = 'hunter two'".into(),
        "passphrase = hunter".into(),
    ] {
        world.write("keystile.toml", original.replace(r#"key = { file = "agent.key" }"#, &line));
        let ended = finish(&mut world.keystile(&["check", "--json"])).await;
        ended.assert_failed(2, "keystile.toml:16:");
        let shown = (ended.stdout + &ended.stderr).to_lowercase();
        let parts = [hex.split_at(12).0, hex.split_at(52).1, nsec.split_at(51).1, "hunter"];
        assert!(parts.iter().all(|part| !shown.contains(part)), "{shown}");
    }
}

#[tokio::test]
async fn a_key_file_that_everyone_can_read_gets_a_warning() {
    let world = World::new().await;
    assert_eq!(finish(&mut world.keystile(&["check"])).await.stderr, "");
    world.set_mode("agent.key", 0o644);
    finish(&mut world.keystile(&["check"])).await.assert_failed(0, "every user can read");
}

/// The kernel gives a non-dumpable process's `/proc` files to root. The key is in a FIFO, so the
/// process is looked at after it has opened the key's file, and before it can have read a byte.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_process_is_non_dumpable_before_it_reads_the_key() {
    use std::os::unix::fs::MetadataExt;

    use crate::support::{BINARY, ended, in_time};

    let world = World::new().await;
    std::fs::remove_file(world.path("agent.key")).unwrap();
    finish(&mut world.command("mkfifo", &["agent.key"])).await.success();
    finish(&mut world.command("cp", &[BINARY, "keystile"])).await.success();
    ["", "agent.key", "owner.tag", "keystile.toml"]
        .iter()
        .for_each(|name| world.set_mode(name, 0o755));
    let user = if rustix::process::geteuid().is_root() {
        65534
    } else {
        rustix::process::geteuid().as_raw()
    };

    for (program, argument, owner) in [("./keystile", "check", 0), ("cat", "agent.key", user)] {
        let child = world.command(program, &[argument]).uid(user).spawn().unwrap();
        let fifo = world.path("agent.key");
        let opened =
            tokio::task::spawn_blocking(|| std::fs::File::options().write(true).open(fifo));
        let mut fifo = in_time(opened).await.unwrap().unwrap();
        let environ = std::fs::metadata(format!("/proc/{}/environ", child.id().unwrap())).unwrap();
        assert_eq!(environ.uid(), owner, "{program}");
        std::io::Write::write_all(&mut fifo, world.secret_hex().as_bytes()).unwrap();
        drop(fifo);
        ended(child).await.success();
    }
}
