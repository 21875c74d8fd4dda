//! What ten times the size, the sessions or the rules cost.
//!
//! The machine's speed drifts. So the small and the large case take short turns with equal work,
//! and each figure is a median. Memory is counted above that of an idle gateway.

use serde_json::json;

use crate::percentile;
use crate::process::{Sidecar, gateway_tables};
use crate::server::MIB;

const TRIALS: usize = 9;
const SESSIONS: usize = 5_000;
const RULES: usize = 5_000;

/// For the small and the large case: the CPU time in ms, and the peak of memory in MiB.
type Costs = [(f64, f64); 2];

pub async fn measure() {
    println!();
    report("MiB in a read", reads).await;
    report("times 5,000 sessions", sessions).await;
    report("times 5,000 rules", rules).await;
}

async fn report(what: &str, costs: impl AsyncFn() -> Costs) {
    let mut trials = Vec::new();
    for _ in 0..TRIALS {
        let idle = peak(&start("").await);
        let [(small_ms, small_mib), (large_ms, large_mib)] = costs().await;
        let [small_mib, large_mib] = [small_mib - idle, large_mib - idle];
        trials.push([large_ms, large_ms / small_ms, large_mib, large_mib / small_mib]);
    }
    let median =
        |place: usize| percentile(&mut Vec::from_iter(trials.iter().map(|it| it[place])), 50);
    let [ms, slower, mib, larger] = [0, 1, 2, 3].map(median);
    println!(
        "from 1 to 10 {what}: {slower:.1} times the time, to {ms:.1} ms; {larger:.1} times the memory, to {mib:.1} MiB"
    );
}

async fn start(rules: &str) -> Sidecar {
    Sidecar::start(&format!("limits.max_sessions = 60000\n{}{rules}", gateway_tables())).await
}

fn peak(sidecar: &Sidecar) -> f64 {
    sidecar.process.memory_mib("VmHWM")
}

async fn cpu_of(sidecar: &Sidecar, work: impl Future) -> f64 {
    let before = sidecar.process.cpu_ms();
    work.await;
    sidecar.process.cpu_ms() - before
}

async fn reads() -> Costs {
    let (sidecars, mut times) = ([start("").await, start("").await], [Vec::new(), Vec::new()]);
    for (side, size) in (0..21).flat_map(|_| [(0, 1), (1, 10)]) {
        let (sidecar, count) = (&sidecars[side], 20 / size);
        let params = json!({ "uri": format!("blob://size/{}", size * MIB) });
        let mut client = sidecar.client().await;
        let read = async {
            for _ in 0..count {
                assert!(
                    client.request("/mcp/s", "resources/read", &params).await.len() > size * MIB
                );
            }
        };
        times[side].push(cpu_of(sidecar, read).await / count as f64);
    }
    [0, 1].map(|side| (percentile(&mut times[side], 50), peak(&sidecars[side])))
}

/// One sidecar is filled while ten others, one after the other, each get a tenth.
async fn sessions() -> Costs {
    let (large, mut small_ms, mut large_ms, mut small_mib) = (start("").await, 0.0, 0.0, 0.0);
    for _ in 0..10 {
        let small = start("").await;
        for _ in 0..10 {
            small_ms += cpu_of(&small, small.mint(SESSIONS / 10)).await / 10.0;
            large_ms += cpu_of(&large, large.mint(SESSIONS / 10)).await;
        }
        small_mib = peak(&small);
    }
    [(small_ms, small_mib), (large_ms, peak(&large))]
}

async fn rules() -> Costs {
    let cost = async |count| {
        let sidecar = start(&(0..count).map(rule).collect::<String>()).await;
        (sidecar.process.cpu_ms(), peak(&sidecar))
    };
    [cost(RULES).await, cost(10 * RULES).await]
}

pub fn rule(number: usize) -> String {
    format!(
        "[[roles.r.allow]]\ntarget = 's'\ntools = ['tool_{number}']\nargs.path.under = '/srv'\n"
    )
}
