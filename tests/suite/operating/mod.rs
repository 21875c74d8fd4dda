//! What an operator does: set it up, check it, deploy it, watch it and change it.

mod commands;
pub mod doctor;
mod monitoring;
mod pod;
mod reload;
mod running;
mod shipped;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn shipped(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

/// The policy in the pod's ConfigMap.
fn pods_policy() -> String {
    let manifest = shipped("config/kubernetes/pod.yaml");
    let block = manifest.split_once("keystile.toml: |\n").unwrap().1.split_once("---").unwrap().0;
    block.lines().map(|line| format!("{}\n", line.trim_start())).collect()
}
