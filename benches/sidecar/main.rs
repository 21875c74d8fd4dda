//! The real binary from outside, on Linux: `cargo bench --bench sidecar -- NAME…`, where a name is
//! `peers`, `release`, `own`, `chain`, `growth`, `network`, `soak` or `hostile`. `.ci/bench` installs the peers and builds the release. With
//! `--serve`, this program is the MCP server behind each, and with `--pump` the proxy that parses nothing.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, clippy::indexing_slicing)]

mod chain;
mod client;
mod connection;
mod growth;
mod hostile;
#[path = "../../tests/suite/network/namespaces.rs"]
mod namespaces;
mod network;
mod node;
mod own;
mod peers;
mod process;
mod pump;
mod relay;
mod release;
mod server;
mod soak;
#[path = "../../tests/suite/support/tls.rs"]
#[expect(dead_code, reason = "the test suite uses the rest")]
mod tls;

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if words == ["--serve"] {
        return server::serve();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    if let [flag, address, server @ ..] = &words[..]
        && flag == "--pump"
    {
        return runtime.block_on(pump::serve(address, server));
    }
    for word in if words.is_empty() { vec!["own".into()] } else { words } {
        match word.as_str() {
            "peers" => runtime.block_on(peers::compare()),
            "release" => runtime.block_on(release::compare()),
            "own" => runtime.block_on(own::measure()),
            "chain" => runtime.block_on(chain::measure()),
            "growth" => runtime.block_on(growth::measure()),
            "hostile" => hostile::compare(),
            "network" => runtime.block_on(network::compare()),
            "soak" => runtime.block_on(soak::hold()),
            other => {
                panic!(
                    "{other} is none of peers, release, own, chain, growth, network, soak and hostile"
                )
            }
        }
    }
}

fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}
