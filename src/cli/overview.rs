//! The list of commands in `--help`, grouped by task. clap has no headings for subcommands.

use clap::Command;

const TASKS: [(&str, &str); 6] = [
    ("Get started", "demo init import keygen login logout capture"),
    ("Run an agent or a server", "run acp stdio serve"),
    ("Write and check a policy", "check explain suggest pin doctor schema"),
    ("Operate a sidecar", "approvals approve reject session watch audit health"),
    ("Use a sidecar from the agent's side", "connect upload download hook"),
    ("Get help", "completions help"),
];

pub fn with_commands_by_task(cli: Command) -> Command {
    let mut built = cli.clone();
    built.build();
    let line = |name| Some(format!("  {name:12} {}\n", built.find_subcommand(name)?.get_about()?));
    let groups = TASKS.map(|(task, names)| {
        format!("{task}:\n{}\n", String::from_iter(names.split(' ').filter_map(line)))
    });
    cli.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}Options:\n{{options}}{{after-help}}",
        groups.concat()
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_listed_once() {
        let cli = super::super::Cli::command();
        let help = super::with_commands_by_task(cli.clone()).render_help().to_string();
        for command in cli.get_subcommands() {
            let count = help.matches(&format!("\n  {} ", command.get_name())).count();
            assert_eq!(count, usize::from(!command.is_hide_set()), "{}", command.get_name());
        }
    }
}
