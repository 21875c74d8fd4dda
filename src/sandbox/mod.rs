//! One plan of confinement, for every program that we start.

#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
pub mod confine;
#[cfg(not(target_os = "linux"))]
#[path = "unconfined.rs"]
pub mod confine;
pub mod plan;

use std::io;
use std::sync::OnceLock;

use tokio::process::Command;

use plan::{Plan, Report, Site};

#[derive(Debug)]
pub struct Sandbox {
    pub plan: Plan,
    rehearsed: OnceLock<Report>,
}

impl Sandbox {
    pub fn new(plan: Plan) -> Self {
        Self { plan, rehearsed: OnceLock::new() }
    }

    /// Tries it at each site, and gives all that was found. No later launch may fall below that.
    pub fn dry_run(&self, sites: &[Site]) -> io::Result<Report> {
        let mut all = Report { has_namespace: true, ..Report::default() };
        for site in sites {
            let report = confine::dry_run(&self.plan, site)?;
            all.has_namespace &= report.has_namespace;
            all.is_another_user = report.is_another_user;
            all.findings.extend(report.findings);
            all.cautions.extend(report.cautions);
        }
        Ok(self.rehearsed.get_or_init(|| all).clone())
    }

    /// Set its streams afterwards.
    pub fn wrap(&self, command: Command) -> io::Result<Command> {
        let rehearsed =
            self.rehearsed.get().ok_or_else(|| io::Error::other("confinement was not tried"))?;
        confine::wrap(&self.plan, rehearsed, command)
    }
}
