//! `ask` rules, and the people who answer them.

mod chat;
mod clients;
mod rules;
mod terminal;

use serde_json::Value;

use crate::support::{Ended, World, eventually, finish};

/// A call is answered at once with `approval_pending`.
const NO_HOLD: &str = "[approvals]\nhold = '1ms'\n";

impl World {
    /// What `keystile approvals` lists.
    pub async fn questions(&self) -> Vec<Value> {
        serde_json::from_str(&self.list_questions().await.success()).unwrap()
    }

    async fn list_questions(&self) -> Ended {
        finish(&mut self.keystile(&["approvals", "--json"])).await
    }

    /// The one that waits, once there is one.
    pub async fn question(&self) -> Value {
        // The sidecar may still be starting.
        let is_listed = async || self.list_questions().await.stdout.contains("apr_");
        eventually("a question waits", is_listed).await;
        let [only] = &self.questions().await[..] else { panic!("there are several") };
        only.clone()
    }

    pub async fn answer(&self, verb: &str, question: &Value) -> Ended {
        finish(&mut self.keystile(&[verb, question["id"].as_str().unwrap()])).await
    }

    /// The action, decision and `by` of each audit line that is about a question.
    pub fn approval_trail(&self) -> Vec<String> {
        let words = |line: Value| {
            Vec::from_iter(["action", "decision", "by"].iter().filter_map(|it| line[it].as_str()))
                .join(" ")
        };
        self.audit().into_iter().filter(|line| line["approval"].is_string()).map(words).collect()
    }
}
