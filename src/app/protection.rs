//! What the probes found, in words.

use indexmap::IndexSet;
use tracing::{info, warn};

use crate::domain::{Level, text::printable};
use crate::sandbox::plan::{Gap, Report};

pub struct Protection {
    pub level: Level,
    /// Why the level is below `confined`.
    pub gap: Option<Gap>,
    pub caution: Option<String>,
    /// Whether any program is to be fenced.
    pub wants_fence: bool,
    pub way_out: Option<Gap>,
    pub open_to_writes: Option<Gap>,
}

impl Protection {
    pub fn of(report: &Report, wants_fence: bool) -> Self {
        let findings =
            Vec::from_iter(report.findings.iter().map(|it| Gap::new(&it.reachable, &it.remedy)));
        Self {
            level: report.level(),
            gap: merged(&findings),
            caution: listed(report.cautions.iter()),
            wants_fence,
            way_out: merged(&report.ways_out),
            open_to_writes: merged(&report.open_to_writes),
        }
    }

    /// Logs it, or returns why nothing may start.
    pub fn enforce(
        &self,
        min: Level,
        requires_fence: bool,
        fences_agent: bool,
    ) -> Result<(), String> {
        let (level, protection_level, caution) = (self.level, self.level.as_str(), &self.caution);
        let below = format!("the protection level is {level}, and `min_level` is {min}");
        match &self.gap {
            Some(Gap { reachable, remedy }) if level < min => {
                return Err(format!("{below}. Within reach: {reachable}. To close that: {remedy}"));
            }
            None if level < min => return Err(format!("{below}; set `agent.user`")),
            Some(Gap { reachable, remedy }) => {
                warn!(protection_level, reachable, remedy, caution, "what we start is not confined")
            }
            None => info!(protection_level, caution, "what we start is confined"),
        }
        let whose = if fences_agent { "agent" } else { "servers" };
        match &self.way_out {
            Some(Gap { reachable, remedy }) if requires_fence => {
                return Err(format!(
                    "there is no network fence, and `fence` is \"required\". Within reach: {reachable}. To get one: {remedy}"
                ));
            }
            Some(Gap { reachable, remedy }) => {
                warn!(fenced = false, whose, reachable, remedy, "there is no network fence")
            }
            None if self.wants_fence => {
                info!(fenced = true, whose, "the probe found no way out of the network fence")
            }
            None => {}
        }
        if let Some(Gap { reachable, remedy }) = &self.open_to_writes {
            warn!(reachable, remedy, "`writable` or `read_only` is not in force");
        }
        Ok(())
    }
}

fn merged(gaps: &[Gap]) -> Option<Gap> {
    Some(Gap::new(
        listed(gaps.iter().map(|it| &it.reachable))?,
        listed(gaps.iter().map(|it| &it.remedy))?,
    ))
}

fn listed<'a>(texts: impl Iterator<Item = &'a String>) -> Option<String> {
    let distinct = Vec::from_iter(IndexSet::<_>::from_iter(texts.cloned()));
    (!distinct.is_empty()).then(|| printable(&distinct.join("; ")))
}
