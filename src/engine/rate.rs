//! Token buckets, one per rule and process, so that more sessions buy nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::verdict::Indexed;
use crate::policy::{Role, Rule};

/// For each role and rule, the time at which its bucket is full again.
#[derive(Debug, Default)]
pub(super) struct Buckets(HashMap<(String, String), Instant>);

impl Buckets {
    /// Charges every rule that this request has not paid yet, or none of them.
    /// A refusal names the rule with the longest wait.
    pub(super) fn charge<'r>(
        &mut self,
        role: &Role,
        rules: &[Indexed<'r>],
        paid: &mut Vec<usize>,
        now: Instant,
    ) -> Result<(), (&'r Rule, Duration)> {
        let mut charges = Vec::new();
        let mut longest: Option<(&Rule, Duration)> = None;
        for &(index, rule) in rules.iter().filter(|(index, _)| !paid.contains(index)) {
            let Some(rate) = rule.rate else { continue };
            let bucket = (role.name.clone(), rule.label.clone());
            let full_at = self.0.get(&bucket).map_or(now, |at| now.max(*at));
            let full_at = full_at + rate.per.0 / rate.calls.0;
            let wait = (full_at - now).saturating_sub(rate.per.0);
            if wait > longest.map_or(Duration::ZERO, |(_, wait)| wait) {
                longest = Some((rule, wait));
            }
            charges.push((index, bucket, full_at));
        }
        longest.map_or(Ok(()), Err)?;
        for (index, bucket, full_at) in charges {
            paid.push(index);
            self.0.insert(bucket, full_at);
        }
        Ok(())
    }
}
