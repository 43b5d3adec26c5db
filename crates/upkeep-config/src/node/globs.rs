//! Reads the globs of a service's `restart_on_change`, and of a task's `inputs` and `outputs`.

use globset::Glob;

use crate::document::Value;

const MAX_GLOBS: usize = 256;
const MAX_LENGTH: usize = 1024;

/// As [`read`], for a task. A part of a glob that can never match would hide changes from the cache.
pub(super) fn read_for_task(value: &Value<'_>) -> Option<Vec<String>> {
    let (globs, items) = (read(value)?, value.items());
    match items.iter().find(|item| item.raw.as_str().is_some_and(has_misplaced_start)) {
        Some(item) => item.reject(
            "`.`, `..` and a leading `/` match nothing inside braces or after a wildcard",
            "give that path a glob of its own, as in \"../common/{a,b}\"",
        ),
        None => Some(globs),
    }
}

/// Only the text before a glob's first wildcard or brace is resolved as a path.
fn has_misplaced_start(glob: &str) -> bool {
    let glob = glob.trim_start_matches('!');
    let Some(first_wildcard) = glob.find(['*', '?', '[', '{']) else { return false };
    let is_only_dots = |piece: &str| {
        let rest = piece.trim_start_matches('.');
        piece.starts_with('.') && (rest.is_empty() || rest.starts_with(['/', ',', '}']))
    };
    let has_absolute_choice = glob.starts_with('{') && (glob.contains("{/") || glob.contains(",/"));
    has_absolute_choice || glob[first_wildcard..].split_inclusive(['{', ',', '/']).any(is_only_dots)
}

pub(super) fn read(value: &Value<'_>) -> Option<Vec<String>> {
    let items = value.items();
    if items.len() > MAX_GLOBS {
        let message = format!("`{}` has more than the limit of {MAX_GLOBS} globs", value.key);
        return value.reject(message, "list their folder instead");
    }
    // Collected in two steps, so that an invalid glob does not hide the problems of later ones.
    let globs: Vec<Option<String>> = items.iter().map(glob).collect();
    let globs: Vec<String> = globs.into_iter().collect::<Option<_>>()?;
    if !globs.is_empty() && globs.iter().all(|glob| glob.starts_with('!')) {
        let message = format!("`{}` only excludes", value.key);
        return value.reject(message, "add what to include, such as \"**\"");
    }
    Some(globs)
}

fn glob(item: &Value<'_>) -> Option<String> {
    let help = "write a glob, such as \"src/**/*.py\"";
    let Some(text) = item.raw.as_str() else { return item.type_error("a string", help) };
    let glob = text.strip_prefix('!').unwrap_or(text);
    match Glob::new(glob) {
        _ if glob.is_empty() => item.reject("the glob is empty", help),
        _ if glob.len() > MAX_LENGTH => {
            item.reject(format!("the glob is longer than the limit of {MAX_LENGTH} bytes"), help)
        }
        _ if glob.starts_with("~/") || glob.contains("${") => item.reject(
            "neither `~` nor a variable is expanded in a glob",
            "write the path from the config's folder, or from `/`",
        ),
        Err(error) => item.reject(format!("this is not a glob: {}", error.kind()), help),
        Ok(_) => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_literal_start_of_a_glob_may_lead_to_another_folder() {
        for glob in ["{a,../b}", "{.,a}/*.py", "{a,..}/b", "*/../a", "{a,/etc/b}", "!{./a,b}"] {
            assert!(has_misplaced_start(glob), "{glob}");
        }
        for glob in ["../{a,b}", "./*", "{.env,.env.local}", "**/.{a,b}", "{a,b}.{c,d}", "*/.*"] {
            assert!(!has_misplaced_start(glob), "{glob}");
        }
    }
}
