//! A world for one test: a relay, throwaway keys, a policy, and the real binary.

pub mod actor;
pub mod agent;
pub mod client;
#[path = "../../../benches/sidecar/connection.rs"]
pub mod connection;
pub mod mock_server;
pub mod node;
pub mod peers;
pub mod process;
pub mod random;
pub mod relay;
pub mod seeded;
pub mod sidecar;
pub mod sink;
pub mod slow_port;
pub mod tls;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use keystile::domain::OwnerTag;
use nostr::event::{Event, EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use relay::TestRelay;
use sidecar::Sidecar;

pub const BINARY: &str = env!("CARGO_BIN_EXE_keystile");

/// The session's own channel.
pub const GENERAL: &str = "3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11";
/// Open at the relay, and outside the session's rules.
pub const OTHER: &str = "9b7d2e40-5c1a-4f83-b6e2-0d4a8c3f7e55";

/// Long, since it is only ever waited out by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub struct World {
    folder: TempDir,
    pub relay: TestRelay,
    pub owner: Keys,
    pub agent: Keys,
}

impl World {
    pub async fn new() -> Self {
        Self::on(TestRelay::start(None).await)
    }

    /// A members-only relay, so that every test needs the owner's tag to get in.
    pub fn on(relay: TestRelay) -> Self {
        Self::with_keys(relay, Keys::generate(), Keys::generate())
    }

    /// With the owner and the agent of the recordings.
    pub async fn as_recorded() -> Self {
        Self::with_keys(
            TestRelay::start(None).await,
            recorded_keys("owner"),
            recorded_keys("agent"),
        )
    }

    fn with_keys(relay: TestRelay, owner: Keys, agent: Keys) -> Self {
        let world = Self { folder: TempDir::new().unwrap(), relay, owner, agent };
        world.relay.with(|script| script.buzz.admit_only([world.owner.public_key()]));
        for channel in [GENERAL, OTHER] {
            world.store(&world.owner, 9007, "", &[&["h", channel]]);
        }
        world.write("agent.key", world.secret_hex());
        world.write("owner.tag", json!(world.owner_tag()).to_string());
        let policy = include_str!("policy.toml").replace("RELAY", &world.relay.url);
        world.write("keystile.toml", policy.replace("GENERAL", GENERAL));
        world
    }

    pub fn secret_hex(&self) -> String {
        self.agent.secret_key().to_secret_hex()
    }

    pub fn nsec(&self) -> String {
        self.agent.secret_key().to_bech32().unwrap()
    }

    pub fn owner_tag(&self) -> Vec<String> {
        let signature = self.owner.sign_schnorr(OwnerTag::digest(&self.agent.public_key(), ""));
        vec!["auth".into(), self.owner.public_key().to_hex(), String::new(), signature.to_hex()]
    }

    /// The one that the sidecar has. Each new one has another signature.
    pub fn stored_tag(&self) -> Value {
        serde_json::from_str(&self.read("owner.tag")).unwrap()
    }

    /// Puts an event on the relay, and gives its id.
    pub fn store(&self, author: &Keys, kind: u16, content: &str, tags: &[&[&str]]) -> String {
        self.store_at(unix_now(), author, kind, content, tags)
    }

    pub fn store_at(
        &self,
        second: u64,
        author: &Keys,
        kind: u16,
        content: &str,
        tags: &[&[&str]],
    ) -> String {
        let event = sign_at(second, author, kind, content, tags);
        self.relay.with(|script| script.buzz.ingest(&event, second)).unwrap();
        event.id.to_hex()
    }

    /// A top-level message of the owner's.
    pub fn message_in(&self, channel: &str) -> String {
        self.store(&self.owner, 9, "a question", &[&["h", channel]])
    }

    /// Adds a member with this profile to the general channel, and gives the public key.
    pub fn add_member(&self, profile: Value) -> String {
        let member = Keys::generate();
        let key = member.public_key().to_hex();
        self.store(&member, 0, &profile.to_string(), &[]);
        self.store(&self.owner, 9000, "", &[&["h", GENERAL], &["p", &key]]);
        key
    }

    /// Announces an empty repository.
    pub fn add_repository(&self, author: &Keys, name: &str, channel: &str) {
        self.relay.with(|script| script.buzz.repositories = Some(self.path("repositories")));
        self.store(author, 30617, "", &[&["d", name], &["buzz-channel", channel]]);
    }

    /// How the URLs of this key's repositories begin.
    pub fn git_url(&self, author: &Keys) -> String {
        format!("http://127.0.0.1:{}/git/{}", self.relay.port, author.public_key())
    }

    #[track_caller]
    pub fn assert_no_key_in(&self, text: &str) {
        let text = text.to_lowercase();
        for spelling in [self.secret_hex(), self.nsec()] {
            assert!(
                !text.contains(&spelling[8..24]) && !text.contains(&spelling[40..56]),
                "{text}"
            );
        }
    }

    /// The relay has been sent credentials for files or git, and the text has no signature of one.
    #[track_caller]
    pub fn assert_no_credential_in(&self, text: &str) {
        let requests = self.relay.with(|script| script.requests.clone());
        let sent =
            Vec::from_iter(requests.iter().filter_map(|it| it.headers().get("authorization")));
        assert!(!sent.is_empty());
        for encoded in sent.iter().map(|it| &it.to_str().unwrap()["Nostr ".len()..]) {
            let event: Value = serde_json::from_slice(&STANDARD.decode(encoded).unwrap()).unwrap();
            assert!(!text.contains(&event["sig"].as_str().unwrap()[..32]), "{text}");
            // git's trace breaks long lines, so a short piece is looked for.
            assert!(!text.contains(&encoded[encoded.len() - 40..][..24]), "{text}");
        }
    }

    /// What the relay holds from the agent.
    pub fn posts(&self) -> Vec<Event> {
        let by_agent = |event: &&Event| event.pubkey == self.agent.public_key();
        self.relay.with(|script| script.buzz.messages().filter(by_agent).cloned().collect())
    }

    #[track_caller]
    pub fn assert_nothing_sent(&self) {
        assert_eq!(self.relay.received("EVENT"), [] as [Value; 0]);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
        self.set_mode(name, 0o600);
    }

    pub fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o7777
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    #[track_caller]
    pub fn edit_policy(&self, from: &str, to: &str) {
        let policy = self.read("keystile.toml");
        assert!(policy.contains(from), "the policy has no {from:?}");
        self.write("keystile.toml", policy.replacen(from, to, 1));
    }

    /// Adds a line at the top of one of the policy's tables.
    pub fn set(&self, table: &str, line: &str) {
        self.edit_policy(&format!("[{table}]\n"), &format!("[{table}]\n{line}\n"));
    }

    pub fn append_to_policy(&self, text: &str) {
        self.write("keystile.toml", format!("{}\n{text}\n", self.read("keystile.toml")));
    }

    pub fn keep_state(&self) {
        self.edit_policy("version = 1\n", "version = 1\nstate = 'state'\n");
    }

    pub fn allow_every_channel(&self) {
        self.edit_policy(r#"["{channel}"]"#, r#"["*"]"#);
    }

    pub fn audit(&self) -> Vec<Value> {
        self.read("audit.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The binary, in this world's folder, with nothing of the test's environment but PATH.
    pub fn keystile(&self, arguments: &[&str]) -> Command {
        self.command(BINARY, arguments)
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.folder.path()).kill_on_drop(true);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `keystile run` around this command, in the general channel.
    pub fn run(&self, command: &[&str]) -> Command {
        let channel = format!("channel={GENERAL}");
        let mut run = self.keystile(&["run", "-c", "keystile.toml", "--var", &channel, "--"]);
        run.args(command);
        run
    }

    /// `session new` in the general channel. Gives what it printed.
    pub async fn mint(&self, options: &[&str]) -> String {
        let mut new = self.keystile(&["session", "new", "--var", &format!("channel={GENERAL}")]);
        finish(new.args(options)).await.success()
    }

    pub async fn serve(&self) -> Sidecar {
        Sidecar::start(self, &mut self.keystile(&["serve"])).await
    }
}

pub fn unix_now() -> u64 {
    keystile::os::now().unix_seconds()
}

pub fn sign(author: &Keys, kind: u16, content: &str, tags: &[&[&str]]) -> Event {
    sign_at(unix_now(), author, kind, content, tags)
}

pub fn sign_at(second: u64, author: &Keys, kind: u16, content: &str, tags: &[&[&str]]) -> Event {
    let tags = tags.iter().map(|tag| Tag::parse(tag.iter().copied()).unwrap());
    let draft = EventBuilder::new(Kind::from_u16(kind), content).tags(tags);
    draft.custom_created_at(second.into()).finalize(author).unwrap()
}

/// The lines of one of the recordings.
pub fn recording(name: &str) -> Vec<Value> {
    let folder = std::env::var("BUZZ_RECORDINGS").expect("BUZZ_RECORDINGS is not set");
    let text = fs::read_to_string(format!("{folder}/{name}")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn recorded_keys(role: &str) -> Keys {
    Keys::parse(&hex::encode(Sha256::digest(format!("buzz-recording:{role}")))).unwrap()
}

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ended {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { code: status.code(), stdout, stderr }
    }
}

impl Ended {
    /// Its stdout, having checked that it succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn assert_failed(&self, code: i32, saying: &str) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(self.stderr.contains(saying), "no {saying:?} in:\n{}", self.stderr);
    }
}

pub async fn finish(command: &mut Command) -> Ended {
    ended(command.spawn().unwrap()).await
}

/// For a command that works for many seconds, which a busy machine multiplies.
pub async fn finish_slow(command: &mut Command) -> Ended {
    timeout(4 * PATIENCE, command.output()).await.expect("timed out").unwrap().into()
}

pub async fn ended(child: Child) -> Ended {
    in_time(child.wait_with_output()).await.unwrap().into()
}

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("timed out")
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

/// The path of an outside program.
pub fn peer(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; see .ci/peers"))
}
