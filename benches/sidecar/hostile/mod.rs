//! Every known attack on memory, time and connections at once, beside a session that behaves.
//!
//! The sidecar has its default limits and 1,024 descriptors. It is killed as a container's would be,
//! if its resident memory passes 128 MiB. With `PEER_RELEASE`, that release must fail the same soak.

mod attacks;
mod bystander;
mod wire;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::percentile;
use crate::process::{BINARY, CHANNEL, Sidecar, server_command, yield_the_cores};
use crate::release::start_relay;

const DURATION: Duration = Duration::from_secs(60);
/// The attackers and the bystander together have fewer.
const DESCRIPTORS: i32 = 4_096;
const MAX_MIB: f64 = 128.0;
const MAX_WAIT: Duration = Duration::from_millis(100);
/// The relay has no such channel, so it refuses each post there.
const MISSING_CHANNEL: &str = "9b7d2e40-5c1a-4f83-b6e2-0d4a8c3f7e55";

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// The kernel stops every thread that opens a file while it grows the table of descriptors. During
/// the soak that takes tens of milliseconds, which would count as the bystander's wait.
fn reserve_descriptors() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    fcntl_dupfd_cloexec(std::io::stderr(), DESCRIPTORS - 1)
        .expect("the limit of open files is too low");
}

pub fn compare() {
    reserve_descriptors();
    let failures = soak("this build", BINARY);
    if let Ok(release) = std::env::var("PEER_RELEASE") {
        assert!(!soak("0.1.0", &release).is_empty(), "the release passes, so this shows nothing");
    }
    assert!(failures.is_empty(), "{failures:?}");
}

fn tables(relay: &str) -> String {
    let spare = |number| format!("[[roles.r.allow]]\ntarget = 's'\ntools = ['spare_{number}']\n");
    format!(
        "[identity]\nkey.file = 'agent.key'\nowner = '{owner}'\n[buzz]\nrelay = '{relay}'\n[activity]\n\
        [sessions.nostr]\nrole = 'r'\nstand_in_key_file = 'stand-in.json'\n\
        [servers.s]\ncommand = {command}\nstderr = 'log'\nenv.YIELDS = '1'\nenv.KEY.file = 'server.pem'\n\
        [servers.other]\ncommand = {command}\n[[roles.r.allow]]\ntarget = 'other'\nresources = ['blob://size/*']\n\
        [[roles.r.allow]]\ntarget = 'buzz'\ntools = ['send_message', 'get_messages']\nchannels = ['{CHANNEL}', '{MISSING_CHANNEL}']\n\
        [[roles.r.allow]]\ntarget = 'activity'\nchannels = ['{CHANNEL}']\n\
        [[roles.r.allow]]\ntarget = 's'\nresources = ['blob://size/{{n:int}}']\n\
        tools = ['echo', 'wait', 'noise', 'links', 'percent', 'progress', 'csv', 'rows']\n\
        [[roles.r.deny]]\ntarget = 's'\nargs.sql.regex = '(?i).*(drop|delete|truncate).{{0,200}}(table|from).*'\n\
        [[roles.r.deny]]\ntarget = 's'\nargs.paths.one_of = [{{ glob = '.env*' }}, {{ glob = '*.pem' }}, {{ glob = '*.key' }}, {{ glob = '.git' }}]\n{rules}",
        owner = nostr::key::Keys::generate().public_key(),
        command = json!(server_command()),
        rules = (0..100).map(spare).collect::<String>(),
    )
}

/// In a virtual machine, this is the time for which a core was not ours. It lengthens waits.
fn stolen_ms() -> u64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    stat.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap() * 10
}

/// Returns what went wrong. The relay, the attacks and the bystander each have a thread.
fn soak(name: &str, binary: &str) -> Vec<String> {
    let (relay, main) = (runtime(), runtime());
    let url = relay.block_on(start_relay(
        (0..120).map(|number| format!("{number} {}", "word ".repeat(12_000))),
    ));
    thread::spawn(move || {
        yield_the_cores();
        relay.block_on(std::future::pending::<()>())
    });
    let folder = tempfile::tempdir().unwrap();
    let limited = folder.path().join("keystile");
    fs::write(&limited, format!("#!/bin/sh\nulimit -n 1024\nexec '{binary}' \"$@\"\n")).unwrap();
    fs::set_permissions(&limited, fs::Permissions::from_mode(0o755)).unwrap();
    let sidecar = main.block_on(Sidecar::start_binary(limited.to_str().unwrap(), &tables(&url)));
    let tokens = main.block_on(sidecar.mint(attacks::SESSIONS));

    let bystander = main.block_on(bystander::Bystander::arrive(&sidecar));
    let stolen_before = stolen_ms();
    let (start, mut peak, mut failures) = (Instant::now(), 0.0_f64, Vec::new());
    let is_over = || start.elapsed() >= DURATION || sidecar.process.has_exited();
    let (waits, rounds) = thread::scope(|scope| {
        let attacks = scope.spawn(|| {
            yield_the_cores();
            runtime().block_on(attacks::run(&sidecar, &tokens, &is_over))
        });
        let watch = async {
            while !is_over() {
                peak = peak.max(sidecar.process.memory_mib("VmHWM"));
                if peak > MAX_MIB {
                    sidecar.process.signal(Signal::KILL);
                }
                sleep(Duration::from_millis(20)).await;
            }
        };
        let (waits, ()) = main.block_on(async { tokio::join!(bystander.work(&is_over), watch) });
        (waits, attacks.join().unwrap())
    });

    let audit = fs::metadata(sidecar.folder.path().join("audit.jsonl")).unwrap().len() >> 10;
    println!(
        "\n{name}: {:.0} s, {peak:.0} MiB at the peak, {audit} KiB of audit, {} ms of CPU taken by the host",
        start.elapsed().as_secs_f64(),
        stolen_ms() - stolen_before
    );
    failures.extend(sidecar.process.has_exited().then(|| "the sidecar died".to_owned()));
    for (what, waits) in waits {
        let (longest, at) =
            waits.times.iter().max().copied().unwrap_or((Duration::MAX, Duration::ZERO));
        let mut all = Vec::from_iter(waits.times.iter().map(|(wait, _)| wait.as_secs_f64() * 1e3));
        let median = if all.is_empty() { f64::NAN } else { percentile(&mut all, 50) };
        println!(
            "  {what}: {} answered, {} not, median {median:.0} ms, longest {longest:.0?}, at {at:.1?}",
            waits.times.len(),
            waits.failures.len()
        );
        failures.extend(waits.failures.first().map(|why| format!("{what}: {why}")));
        failures.extend(
            (waits.is_timed && longest >= MAX_WAIT).then(|| format!("{what} waited {longest:.0?}")),
        );
    }
    println!("  rounds of each attack: {rounds:?}");
    let idle = rounds.iter().filter(|(_, count)| **count == 0 && !sidecar.process.has_exited());
    failures.extend(idle.map(|(attack, _)| format!("{attack} never ran")));
    println!(
        "  {}",
        if failures.is_empty() {
            "passes".into()
        } else {
            format!("fails: {}", failures.join("; "))
        }
    );
    failures
}
