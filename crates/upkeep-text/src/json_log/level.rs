//! The severity of a log entry, whichever word or number its logger uses.

use anstyle::Style;
use serde_json::Value;

use crate::style::{BAD, DIM, WARN};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
    Fatal,
}

impl Level {
    pub fn of(value: &Value) -> Option<Self> {
        // The numbers are those of pino and bunyan.
        Some(match value.as_u64() {
            Some(10..20) => Self::Trace,
            Some(20..30) => Self::Debug,
            Some(30..40) => Self::Info,
            Some(40..50) => Self::Warn,
            Some(50..60) => Self::Error,
            Some(60..70) => Self::Fatal,
            _ => Self::named(value.as_str()?)?,
        })
    }

    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "trace" | "verbose" => Self::Trace,
            "debug" => Self::Debug,
            "info" | "information" | "notice" => Self::Info,
            "warn" | "warning" => Self::Warn,
            "error" | "err" | "exception" => Self::Error,
            "fatal" | "critical" | "panic" | "dpanic" | "alert" | "emergency" => Self::Fatal,
            _ => return None,
        })
    }

    pub fn label(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    pub fn style(self) -> Style {
        match self {
            Self::Trace | Self::Debug => DIM,
            Self::Info => Style::new(),
            Self::Warn => WARN,
            Self::Error | Self::Fatal => BAD,
        }
    }
}
