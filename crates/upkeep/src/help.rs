//! The layout of `--help`: commands listed in groups, and a section of examples.

use clap::Command;

/// The "Examples" section of a command's help. Each line is the arguments that follow `upkeep`.
pub fn examples(lines: &[&str]) -> String {
    lines.iter().fold("Examples:".into(), |text, line| format!("{text}\n  upkeep {line}"))
}

/// Lists the subcommands under several headings, which clap cannot do itself. Each of `groups` is
/// the name of a group's first subcommand, and the group's heading.
pub fn group_commands(command: Command, groups: &[(&str, &str)]) -> Command {
    let (header, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let row = |name: &str, about: &str| format!("  {literal}{name:12}{literal:#} {about}\n");
    let mut list = String::new();
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let name = subcommand.get_name();
        if let Some((_, heading)) = groups.iter().find(|(first, _)| *first == name) {
            list += &format!("\n{header}{heading}{header:#}\n");
        }
        list += &row(name, &subcommand.get_about().map(ToString::to_string).unwrap_or_default());
    }
    list += &row("help", "Show this help, or the help of a command");
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n\
         {header}Global options:{header:#}\n{{options}}{{after-help}}"
    );
    command.help_template(template)
}
