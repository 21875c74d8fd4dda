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
    in_config_map("pod.yaml", "keystile.toml")
}

pub fn in_config_map(manifest: &str, file: &str) -> String {
    let manifest = shipped(&format!("config/kubernetes/{manifest}"));
    let lines = manifest.split_once(&format!("  {file}: |\n")).unwrap().1.lines();
    let block = lines.take_while(|line| line.is_empty() || line.starts_with("    "));
    block.map(|line| format!("{}\n", line.trim_start())).collect()
}
