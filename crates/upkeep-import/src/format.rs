//! Tells whose config a file is.

use std::path::Path;

use crate::context::MAX_FILE;

/// The names under which another tool's config is looked for.
#[rustfmt::skip]
pub const USUAL_NAMES: [&str; 17] = [
    "Procfile", "Procfile.dev",
    "supervisord.conf", "supervisor.conf",
    "ecosystem.config.js", "ecosystem.config.cjs", "ecosystem.config.mjs", "ecosystem.config.json",
    "ecosystem.config.yml", "ecosystem.config.yaml", "ecosystem.json", "ecosystem.yml",
    "ecosystem.yaml", "pm2.config.js", "pm2.json",
    "process-compose.yml", "process-compose.yaml",
];

/// Where MCP clients keep a project's servers.
pub const CLIENT_NAMES: [&str; 5] =
    [".mcp.json", "mcp.json", ".vscode/mcp.json", ".cursor/mcp.json", "claude_desktop_config.json"];

/// How a file that is not upkeep's own is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A Procfile.
    Procfile,
    /// supervisord's.
    Ini,
    /// pm2's, or an MCP client's.
    Json,
    /// pm2's, or process-compose's.
    Yaml,
    /// pm2's. It is a program, and converting it runs it.
    JavaScript,
}

impl Format {
    /// Goes by the name, and by the content where that says nothing. `None` is upkeep's own.
    pub fn detect(file: &Path) -> Option<Self> {
        let name = file.file_name()?.to_string_lossy().to_lowercase();
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("toml") => None,
            Some("json" | "jsonc" | "json5") => Some(Self::Json),
            Some("yml" | "yaml") => Some(Self::Yaml),
            Some("js" | "cjs" | "mjs") => Some(Self::JavaScript),
            _ if name.contains("procfile") => Some(Self::Procfile),
            _ if name.starts_with("supervisor") => Some(Self::Ini),
            _ => upkeep_config::read_text(file, MAX_FILE).ok()?.lines().find_map(Self::from_line),
        }
    }

    /// Looks for a line that no upkeep.toml starts with.
    fn from_line(line: &str) -> Option<Self> {
        let sections = ["[program:", "[fcgi-program:", "[supervisord]", "[include]"];
        if sections.iter().any(|it| line.trim_start().starts_with(it)) {
            Some(Self::Ini)
        } else {
            matches!(line.trim_end(), "processes:" | "apps:").then_some(Self::Yaml)
        }
    }
}
