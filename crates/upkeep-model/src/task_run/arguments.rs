//! Decides where a task's command takes the arguments of `upkeep run TASK -- ARGUMENT…`.
//!
//! Arguments never become part of a script, so the shell cannot expand them or run them. They are the
//! script's positional parameters, and a script that is one command gets `"$@"` added at its end. A
//! longer script must say where they belong: `pytest | tee log` would hand them to `tee`.

use upkeep_core::{CommandLine, Kind, Node};

/// The most bytes in all the arguments together.
const MAX_SIZE: usize = 128 << 10;

/// Gives `arguments` to a task, or says why the task cannot take them.
pub(super) fn pass(task: &mut Node, arguments: &[String]) -> Result<(), String> {
    let name = &task.name;
    if task.kind != Kind::Task || task.policy.has_only_needs {
        return Err(format!(
            "`{name}` has no command, so it takes no arguments\n\
             help: name the task that they are for"
        ));
    }
    if arguments.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_SIZE {
        return Err(format!("the arguments are longer than the limit of {} KiB", MAX_SIZE >> 10));
    }
    if let CommandLine::Shell(script) = &mut task.spec.run {
        *script = with_parameters(script).ok_or_else(|| {
            format!(
                "the script of `{name}` does not say which of its commands takes the arguments\n\
                 help: write \"$@\" where they belong"
            )
        })?;
    }
    task.spec.arguments = arguments.to_vec();
    Ok(())
}

/// A script that uses its positional parameters, or `None` if it is unclear where they belong.
fn with_parameters(script: &str) -> Option<String> {
    let ScriptOutline { uses_parameters, outer_text } = ScriptOutline::of(script.trim());
    if uses_parameters {
        return Some(script.into());
    }
    // `2>&1` is only a redirection.
    let outer_text = outer_text.replace(">&", ">");
    let mut commands = outer_text.rsplit("&&").map(str::trim);
    let is_simple = !outer_text.replace("&&", "").contains([';', '&', '|', '(', '#', '\n']);
    let has_one_program = commands.next().is_some_and(|last| !last.is_empty())
        && commands.all(|earlier| earlier.starts_with("cd "));
    (is_simple && has_one_program).then(|| format!("{} \"$@\"", script.trim_end()))
}

/// What can be told of a script from its quoting alone.
#[derive(Default)]
struct ScriptOutline {
    /// Whether the shell would expand `$@`, `$*` or one of `$1` to `$9`.
    uses_parameters: bool,
    /// The script without what is quoted, escaped, inside `$(…)`, or after the `#` of a comment.
    outer_text: String,
}

impl ScriptOutline {
    fn of(script: &str) -> Self {
        let mut outline = Self::default();
        // The characters that will close the open quotes, substitutions and comment, innermost last.
        let mut closers = Vec::new();
        let (mut rest, mut starts_word) = (script.chars(), true);
        while let Some(next) = rest.next() {
            let closer = closers.last().copied();
            let is_quoted = closer == Some('"');
            match next {
                _ if closer == Some(next) => drop(closers.pop()),
                _ if matches!(closer, Some('\'' | '\n')) => {}
                '\\' => drop(rest.next()),
                '$' if rest.as_str().starts_with('(') => closers.extend(rest.next().map(|_| ')')),
                '$' => {
                    let name = rest.as_str().trim_start_matches('{');
                    outline.uses_parameters |= name.starts_with(is_parameter);
                }
                '"' | '`' => closers.push(next),
                '\'' if !is_quoted => closers.push(next),
                '(' if closer == Some(')') => closers.push(')'),
                '#' if starts_word && !is_quoted => closers.push('\n'),
                _ => {}
            }
            // A `#` inside a word, as in `.#package`, begins no comment.
            let is_plain_hash = next == '#' && !starts_word;
            if closer.is_none() && !is_plain_hash {
                outline.outer_text.push(next);
            }
            starts_word = next.is_whitespace() || next == ';';
        }
        outline
    }
}

fn is_parameter(name: char) -> bool {
    matches!(name, '@' | '*' | '1'..='9')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_that_is_one_command_gets_the_arguments_at_its_end() {
        for script in [
            "pytest",
            "CI=1 pytest -n $(nproc | head -1) 2>&1",
            "cd api && pytest \\\n  -q",
            "awk '{ print $1; }'",
            "echo \"it's; \\$1\" \\; $((1 + (2)))",
            "nix run .#test",
        ] {
            assert_eq!(with_parameters(&format!("{script}\n")), Some(format!("{script} \"$@\"")));
        }
    }

    #[test]
    fn a_script_that_uses_its_parameters_is_left_as_it_is() {
        for script in ["a \"$@\" | b", "# it's a test\na $1", "a \"'${1:-x}'\"; b", "a $(b $*)"] {
            assert_eq!(with_parameters(script).as_deref(), Some(script));
        }
    }

    #[test]
    fn a_script_with_no_clear_place_for_arguments_is_refused() {
        for script in ["a | b", "a; b", "a && b", "a\nb", "a &", "(a)", "a # $@", "a '$@'; b"] {
            assert_eq!(with_parameters(script), None, "{script}");
        }
    }
}
