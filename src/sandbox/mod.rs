//! One plan of confinement, for every program that we start.

#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
pub mod confine;
#[cfg(not(target_os = "linux"))]
#[path = "unconfined.rs"]
pub mod confine;
pub mod plan;

use std::{io, sync::OnceLock};

use tokio::process::Command;

use confine::FenceLink;
use plan::{Isolation, Plan, ProgramPaths, Report, SharedScratch};

#[derive(Debug)]
pub struct Sandbox {
    pub plan: Plan,
    /// It is set, if at all, before the dry run.
    pub shared_scratch: OnceLock<SharedScratch>,
    report: OnceLock<Report>,
}

/// Whether this system has the means of confining a program.
pub const CAN_CONFINE: bool = cfg!(target_os = "linux");

impl Sandbox {
    pub fn new(plan: Plan) -> Self {
        Self { plan, shared_scratch: OnceLock::new(), report: OnceLock::new() }
    }

    fn whole_plan(&self) -> Plan {
        Plan { shared_scratch: self.shared_scratch.get().cloned(), ..self.plan.clone() }
    }

    /// Tries the plan for each program, and returns all that was found. No launch may fall below that.
    pub fn dry_run(&self, programs: &[ProgramPaths]) -> io::Result<Report> {
        let mut all = Report { has_namespace: true, ..Report::default() };
        for paths in programs {
            let report = confine::dry_run(&self.whole_plan(), paths)?;
            all.has_namespace &= report.has_namespace;
            all.is_another_user = report.is_another_user;
            all.findings.extend(report.findings);
            all.cautions.extend(report.cautions);
            all.lacks_network_namespace |= report.lacks_network_namespace;
            all.ways_out.extend(report.ways_out);
            all.open_to_writes.extend(report.open_to_writes);
        }
        Ok(self.report.get_or_init(|| all).clone())
    }

    /// Returns a command that runs this one confined, and the link to its fence if it gets one.
    /// Set its streams afterwards.
    pub fn wrap(
        &self,
        command: Command,
        isolation: Isolation,
    ) -> io::Result<(Command, Option<FenceLink>)> {
        let report = self.report.get().ok_or(io::Error::other("confinement was not tried"))?;
        confine::wrap(&self.whole_plan(), report, command, isolation)
    }
}
