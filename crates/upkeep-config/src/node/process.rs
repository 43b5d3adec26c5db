//! Reads the keys that set up the process of a service or task: `user`, `group`, `umask`, `limits`
//! and `log`. They go into its `Spec`, which says how it is launched.

use std::collections::BTreeMap;

use toml::de::DeValue;
use upkeep_core::{Rlimit, Spec};
use upkeep_os::launch::limit_names;

use super::{account, log};
use crate::document::{Table, Value};
use crate::keys::{self, Section};

/// Only these limits accept a unit. Otherwise `cpu = "10m"` would mean ten million seconds.
const BYTE_LIMITS: [&str; 8] =
    ["as", "core", "data", "fsize", "memlock", "msgqueue", "rss", "stack"];

pub(super) fn read(node: &Table<'_>, spec: &mut Spec) {
    spec.user = node.read(keys::USER, account::read);
    spec.group = node.read(keys::GROUP, account::read);
    spec.umask = node.read(keys::UMASK, umask);
    spec.limits = node.read(keys::LIMITS, limits).unwrap_or_default();
    log::read(node, spec);
}

fn umask(value: &Value<'_>) -> Option<u32> {
    let help = "write it like `umask = \"022\"`";
    let digits = match value.raw {
        DeValue::String(text) => text.strip_prefix("0o").unwrap_or(text),
        DeValue::Integer(number) if number.radix() == 8 => number.as_str(),
        DeValue::Integer(number) => {
            let fix = format!("write `umask = \"{:0>3}\"`", number.as_str());
            let help = if octal_mask(number.as_str()).is_some() { &fix } else { help };
            return value.reject("a umask is octal, and this number is not", help);
        }
        _ => return value.type_error("octal digits", help),
    };
    octal_mask(digits).or_else(|| value.reject("`umask` must be octal, from 000 to 777", help))
}

fn octal_mask(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 8).ok().filter(|mask| *mask <= 0o777)
}

fn limits(value: &Value<'_>) -> Option<BTreeMap<String, Rlimit>> {
    let mut limits = BTreeMap::new();
    for entry in value.entries("limits = { nofile = 4096 }")? {
        let name = entry.key.to_lowercase();
        if !limit_names().any(|known| known == name) {
            let help = value.diagnostics.suggest(name.trim_start_matches("rlimit_"), limit_names());
            let all = limit_names().collect::<Vec<_>>().join(", ");
            let help = help.unwrap_or_else(|| format!("the limits are {all}"));
            entry.error_at_key(format!("unknown limit `{}`", entry.key), help);
        } else if limit(&entry).is_some_and(|limit| limits.insert(name, limit).is_some()) {
            entry.error_at_key(format!("the limit `{}` is set twice", entry.key), "keep one");
        }
    }
    Some(limits)
}

fn limit(value: &Value<'_>) -> Option<Rlimit> {
    let in_bytes = BYTE_LIMITS.iter().any(|name| name.eq_ignore_ascii_case(value.key));
    let amount = |value: &Value<'_>| amount(value, in_bytes);
    if !value.raw.is_table() {
        return amount(value).map(|soft| Rlimit { soft, hard: None });
    }
    let table = Table::new(value, Section::Limit)?;
    let hard = table.read(keys::LIMIT_HARD, amount);
    let Some(soft) = table.get(keys::LIMIT_SOFT) else {
        let help = format!("write it like `{}`", Section::Limit.example());
        return value.reject(format!("`{}` has no `soft` limit", value.key), help);
    };
    let limit = Rlimit { soft: amount(soft)?, hard };
    if hard.is_some_and(|hard| limit.soft > hard) {
        return soft.reject("`soft` is above `hard`", "lower `soft`, or raise `hard`");
    }
    Some(limit)
}

fn amount(value: &Value<'_>, in_bytes: bool) -> Option<u64> {
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let help = match value.raw {
        DeValue::String(text) if text == "unlimited" => return Some(u64::MAX),
        DeValue::String(text) if in_bytes && is_number(text) => return value.size(),
        DeValue::Integer(number) if is_number(number.as_str()) => return value.size(),
        _ if in_bytes => "write a number, a size such as \"512MiB\", or \"unlimited\"",
        _ => "write a number with no unit and no quotes, or \"unlimited\"",
    };
    value.reject(format!("this is not a limit for `{}`", value.key), help)
}
