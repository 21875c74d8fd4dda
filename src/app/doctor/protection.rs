//! The protection level, the fence and the limits on writing, as for an agent that is started in this folder.

use crate::app::{agent_launch::AgentLaunch, load::Loaded, protection::Protection};
use crate::domain::Level;
use crate::modules::{capture::LINK, network::NETWORK};
use crate::sandbox::plan::Gap;
use crate::server::Finding;

pub fn examine(loaded: &mut Loaded) -> Vec<Finding> {
    let mut shell = tokio::process::Command::new("sh");
    shell.envs(std::env::home_dir().map(|home| ("HOME", home)));
    // With `[sessions.*]` the agent runs beside `serve`, which does not confine it.
    let is_served = !loaded.policy.sessions.is_empty() || loaded.baseline.tables.contains_key(LINK);
    let limits_writes = loaded.agent.writable.is_some() || !loaded.agent.read_only.is_empty();
    let is_for_agent = loaded.vault().is_some() || loaded.network().is_some() || limits_writes;
    if is_for_agent && !is_served {
        let role = loaded.policy.roles.iter().next().cloned();
        let _ = AgentLaunch::new(loaded, &shell, role.as_deref());
    }
    let protection = match loaded.confinement.probe(loaded.vault()) {
        Ok(protection) => protection,
        Err(why) => return vec![Finding::fail("protection", why, "correct the [agent] table")],
    };
    let mut findings =
        Vec::from_iter(protection.iter().map(|it| of_level(it, loaded.agent.min_level)));
    let no_fence = |reachable: &str, remedy: &str, is_fatal| {
        let report = if is_fatal { Finding::fail } else { Finding::warn };
        report("fence", format!("there is no network fence. Within reach: {reachable}"), remedy)
    };
    let is_unfenced = loaded.baseline.tables.contains_key(NETWORK)
        && loaded.confinement.fences_agent != Some(true);
    findings.extend(match &protection {
        Some(Protection { way_out: Some(gap), .. }) => Some(no_fence(&gap.reachable, &gap.remedy, loaded.confinement.requires_fence)),
        _ if is_unfenced => {
            let remedy = match is_served {
                true => "`serve` starts no agent, so let only the sidecar's user out, as the shipped pod does",
                false => r#"set `network.fence` to "auto""#,
            };
            Some(no_fence("the whole network, unless a firewall stops the agent", remedy, false))
        }
        Some(Protection { wants_fence: true, .. }) => Some(Finding::ok("fence", "the probe found no way out")),
        _ => None,
    });
    findings.extend(protection.and_then(|it| it.open_to_writes).map(
        |Gap { reachable, remedy }| {
            Finding::warn(
                "writes",
                format!("`writable` or `read_only` is not in force for {reachable}"),
                remedy,
            )
        },
    ));
    findings
}

fn of_level(Protection { level, gap, caution, .. }: &Protection, min: Level) -> Finding {
    let fail = |message: String, remedy: &str| Finding::fail("protection", message, remedy);
    let warn = |message: String, remedy| Finding::warn("protection", message, remedy);
    let state = format!("the level is {level}");
    let below = format!("{state}, and `min_level` is {min}");
    match (gap, caution) {
        (Some(gap), _) if *level < min => {
            fail(format!("{below}. Within reach: {}", gap.reachable), &gap.remedy)
        }
        (None, _) if *level < min => fail(below, "set `agent.user`"),
        (Some(gap), _) => warn(format!("{state}. Within reach: {}", gap.reachable), &gap.remedy),
        (None, Some(caution)) => warn(format!("{state} for now"), caution),
        (None, None) => Finding::ok("protection", format!("what Keystile starts is {level}")),
    }
}
