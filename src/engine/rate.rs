//! Token buckets, one per rule and process, so that more sessions buy nothing.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::policy::{Fingerprint, Roles, Rule};

/// For each rule, the time at which its bucket is full again.
#[derive(Debug, Default)]
pub(super) struct Buckets(HashMap<Fingerprint, Instant>);

impl Buckets {
    /// Charges every rule that this request has not paid yet, or none of them.
    /// A refusal names the rule with the longest wait.
    pub(super) fn charge<'r>(
        &mut self,
        rules: &[&'r Rule],
        paid: &mut Vec<Fingerprint>,
        now: Instant,
    ) -> Result<(), (&'r Rule, Duration)> {
        let mut charges = Vec::new();
        let mut longest: Option<(&Rule, Duration)> = None;
        for &rule in rules.iter().filter(|rule| !paid.contains(&rule.fingerprint)) {
            let Some(rate) = rule.rate else { continue };
            let full_at = self.0.get(&rule.fingerprint).map_or(now, |at| now.max(*at));
            let full_at = full_at + rate.per.0 / rate.calls.0;
            let wait = (full_at - now).saturating_sub(rate.per.0);
            if wait > longest.map_or(Duration::ZERO, |(_, wait)| wait) {
                longest = Some((rule, wait));
            }
            charges.push((rule.fingerprint, full_at));
        }
        longest.map_or(Ok(()), Err)?;
        paid.extend(charges.iter().map(|(rule, _)| rule));
        self.0.extend(charges);
        Ok(())
    }

    pub(super) fn keep_only(&mut self, roles: &Roles) {
        let rules: HashSet<_> =
            roles.iter().flat_map(|role| &role.rules).map(|rule| rule.fingerprint).collect();
        self.0.retain(|rule, _| rules.contains(rule));
    }
}
