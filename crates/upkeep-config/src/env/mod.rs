//! Variables: where they are declared, and whether each template can be expanded in them.

mod dotenv;
mod files;
mod scope;
mod table;

use upkeep_core::{Assignment, InheritEnv};

pub(crate) use scope::{ProjectVariables, Scope};

use crate::document::{Span, Value};

/// The largest plan, in bytes. It leaves room in a request for the caller's environment.
pub(crate) const MAX_PLAN_BYTES: usize = 32 << 20;

pub(crate) const TOO_LARGE_HELP: &str =
    "declare what many nodes share once, in the top-level `env` or `env_file`";

pub(crate) fn too_large() -> String {
    format!("the project's settings and variables come to more than {} MiB", MAX_PLAN_BYTES >> 20)
}

/// An assignment, and where it was written.
#[derive(Clone)]
struct Declaration {
    assignment: Assignment,
    name_span: Span,
    value_span: Span,
}

/// Whether this can name a variable. Shells are stricter, but programs do read `a.b` and `a-b`.
fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.ends_with(':') && name.chars().all(is_name_character)
}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | '-' | ':')
}

const NAME_HELP: &str = "a variable's name is made of letters, digits, `_`, `.`, `-` and `:`";

/// Reads `inherit_env`.
pub(crate) fn read_inherit_env(value: &Value<'_>) -> Option<InheritEnv> {
    if let Some(all) = value.raw.as_bool() {
        return Some(if all { InheritEnv::All } else { InheritEnv::Only(Vec::new()) });
    }
    if !value.raw.is_array() {
        let help = "write it like `inherit_env = [\"PATH\", \"HOME\"]`";
        return value.type_error("true, false or a list of names", help);
    }
    let name = |item: &Value<'_>| match item.text()? {
        name if is_name(name) => Some(name.to_owned()),
        _ => item.reject("`inherit_env` takes whole names, with no pattern or value", NAME_HELP),
    };
    let mut names: Vec<_> = value.items().iter().filter_map(name).collect();
    names.sort();
    names.dedup();
    Some(InheritEnv::Only(names))
}
