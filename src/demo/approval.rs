//! The demo of an approval, and of an audit trail that shows tampering.

use std::time::Duration;

use super::fixture::Fixture;
use crate::domain::text::printable;
use crate::os::console::{Result, say};

/// Olive's part. It does not end, unless it fails.
pub async fn answer_as_owner(fixture: &Fixture) -> Result {
    let question = loop {
        match fixture.question_to_owner() {
            Some(question) => break question,
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    };
    say("   Keystile writes to Olive in their direct conversation:")?;
    let mut lines = question.content.lines().filter(|line| !line.is_empty() && *line != "```");
    lines.try_for_each(|line| say(format!("     {}", printable(line))))?;
    say("   Olive reacts with ✅.")?;
    fixture.react_as_owner(&question, "✅")?;
    std::future::pending().await
}

pub async fn show_tampering(fixture: &Fixture) -> Result {
    say(
        "\n18. Somebody turns a denial in a copy of the audit trail into an allow. `keystile audit verify`:",
    )?;
    let trail = std::fs::read_to_string(fixture.path("audit.jsonl"))?;
    fixture
        .write("copy.jsonl", &trail.replacen(r#""decision":"deny""#, r#""decision":"allow""#, 1))?;
    for (file, is_sound) in [("audit.jsonl", true), ("copy.jsonl", false)] {
        let mut verify = fixture.keystile("keystile.toml")?;
        verify.current_dir(fixture.path("")).args([
            "audit",
            "verify",
            file,
            "--allow-unsigned",
            "--key",
            &fixture.audit_key.to_hex(),
        ]);
        let output = verify.output().await?;
        if output.status.success() != is_sound {
            return Err(format!("`audit verify` was wrong about {file}").into());
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let [first, verdict] =
            [text.lines().next(), text.lines().last()].map(Option::unwrap_or_default);
        say(if is_sound { format!("   {file}: {verdict}") } else { format!("   {first}") })?;
    }
    Ok(())
}
