//! What `import` prints: what it did, what it could not carry, and the next commands.

use std::path::Path;

use super::output::Import;
use crate::domain::text::{escape_unseen, printable};

/// Returns a path as one word of a shell.
fn word(path: impl AsRef<Path>) -> String {
    let text = path.as_ref().to_string_lossy();
    let text =
        if text.contains(char::is_control) { printable(&text) } else { escape_unseen(&text) };
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn of(import: &Import) -> String {
    let (client, names) =
        (import.origin.client, Vec::from_iter(import.servers.iter().map(|it| it.name.as_str())));
    let [policy, old, new, learned] = [
        import.policy.clone().into(),
        import.origin.file.clone(),
        import.new_settings(),
        import.out.join("learned.jsonl"),
    ]
    .map(word);
    let mut lines = vec![format!(
        "Imported {} server(s) of {} into {policy}: {}.",
        names.len(),
        client.name(),
        names.join(", ")
    )];
    lines.extend((!import.secrets.is_empty()).then(|| {
        format!("Moved {} secret(s) to {}.", import.secrets.len(), word(import.out.join("keys")))
    }));
    lines.push("Secrets are guessed from their names and shapes, and a server gets only the variables that the policy names, so read the policy.".into());
    lines.extend(import.notes.iter().map(|note| format!("note: {}", printable(note))));

    let mut step = |title: &str, commands: Vec<String>| {
        if !commands.is_empty() {
            lines.push(format!("\n{title}"));
            lines.extend(commands.iter().map(|command| format!("  {command}")));
        }
    };
    let logins = import
        .servers
        .iter()
        .filter(|it| it.may_log_in)
        .map(|it| format!("keystile login -c {policy} {}", it.name));
    step("Log in to each of these that needs it:", logins.collect());
    step(
        "In your project's folder, start each server once and pin it:",
        vec![format!("keystile pin -c {policy} --all")],
    );
    step(
        "Put the new settings in the place of the old, which may hold secrets that the agent could read:",
        vec![format!("cp {new} {old}")],
    );
    let mut narrow = vec![
        format!("sed -i.wide '/^# The rules below allow all/,$d' {policy}"),
        format!("keystile suggest {learned} >> {policy} && rm {learned}"),
    ];
    match client.command() {
        Some(command) => {
            step(
                "Do some usual work, so that Keystile learns what it needs:",
                vec![format!("keystile run -c {policy} --learn {learned} -- {command}")],
            );
            narrow.push(format!("keystile run -c {policy} -- {command}"));
            step(
                "Replace the wide rules at the end of the policy with narrow ones, read them, and work under those:",
                narrow,
            );
        }
        None => {
            let title = format!(
                "Restart {}. To learn narrow rules, add \"--learn\" and {learned} to the `args` of each server, and do some usual work.\n\
                Then take those out again, and replace the wide rules at the end of the policy:",
                client.name()
            );
            step(&title, narrow);
        }
    }
    lines.join("\n")
}
