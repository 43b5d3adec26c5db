//! Reads the globs of a service's `restart_on_change`, and of a task's `inputs` and `outputs`.

use globset::Glob;

use crate::document::Value;

const MAX_GLOBS: usize = 256;
const MAX_LENGTH: usize = 1024;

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
