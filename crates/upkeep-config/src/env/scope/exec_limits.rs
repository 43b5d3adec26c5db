//! Refuses a command that the kernel would not run, for the size of its arguments and variables.
//!
//! What passes also fits in a message to a keeper, even if JSON makes it six times as long.

use std::ffi::OsStr;

use upkeep_core::{CommandLine, InheritEnv, Kind, Spec};
use upkeep_os::launch::{MAX_EXEC_STRING, exec_size, max_exec_size};

use super::{Declaration, Scope};
use crate::document::Value;

/// Room for the variables that upkeep sets, and for the program's path.
const RESERVED: usize = 4 << 10;

/// The longest word that upkeep puts before a script.
const SCRIPT_PREFIX: &str = "exec ";

const HELP: &str = "put large values in files, and pass their paths";

/// Which layers a process gets besides its own, and its limit on the stack.
#[derive(Clone, Copy, Default)]
pub(super) struct Passed {
    omits_shared: bool,
    has_inherited: bool,
    has_ports: bool,
    stack: Option<u64>,
}

pub(super) fn variable_size(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> usize {
    exec_size(name.as_ref().len() + 1 + value.as_ref().len())
}

impl Scope<'_> {
    /// Says how a node is launched. Call this before reading its commands.
    pub fn set_process(&mut self, kind: Kind, spec: &Spec) {
        let inherits_all = match spec.inherit_env {
            InheritEnv::All => true,
            InheritEnv::Default => spec.user.is_none(),
            InheritEnv::Only(_) => false,
        };
        self.passed = Passed {
            omits_shared: kind == Kind::Mcp,
            has_inherited: inherits_all && kind != Kind::Mcp,
            has_ports: true,
            stack: spec.limits.get("stack").map(|limit| limit.soft),
        };
    }

    pub(super) fn check_variable_size(&self, declared: &Declaration, value: &OsStr) {
        if declared.assignment.name.len() + 1 + value.len() > MAX_EXEC_STRING {
            let message =
                "with its name, this variable reaches 128 KiB, the kernel's limit for one";
            self.variables.diagnostics.add(declared.name_span.clone(), message, HELP);
        }
    }

    /// Reports `command`, which was read from `value`, if it could not be run.
    pub fn check_command_size(&self, value: &Value<'_>, command: &CommandLine) {
        let limit = max_exec_size(self.passed.stack);
        let (mut size, mut longest) = (RESERVED + self.environment_size(), 0);
        let mut count = |length| (size, longest) = (size + exec_size(length), length.max(longest));
        match command {
            CommandLine::Shell(script) => count(SCRIPT_PREFIX.len() + script.len()),
            // A word that does not expand has been reported, and so has a project past its limit.
            CommandLine::Argv(words) if self.variables.budget.get().is_some() => {
                let expanded = words.iter().flat_map(|word| word.expand(|name| self.get(name)));
                expanded.for_each(|word| count(word.len()));
            }
            CommandLine::Argv(_) => {}
        }
        let key = value.key;
        if longest > MAX_EXEC_STRING {
            let message =
                format!("`{key}` has an argument that reaches 128 KiB, the kernel's limit for one");
            value.error_at_key(message, "move the text to a file");
        } else if size > limit {
            let (size, limit) = (size.div_ceil(1 << 10), limit >> 10);
            let message = format!(
                "the arguments and variables of `{key}` come to {size} KiB, and the kernel's limit \
                 for a new program is {limit} KiB"
            );
            value.error_at_key(message, HELP);
        }
    }

    /// From the sums of the layers, since thousands of nodes may each see thousands of variables.
    fn environment_size(&self) -> usize {
        let Self { variables, passed, own, .. } = self;
        let shared = self.shared.filter(|_| !passed.omits_shared);
        let inherited_size = |name: &str| {
            let value = variables.inherited.get(name).filter(|_| passed.has_inherited);
            value.map_or(0, |value| variable_size(name, value))
        };
        let mut size = if passed.has_ports { variables.ports_size } else { 0 };
        size += shared.map_or(0, |shared| shared.size);
        if passed.has_inherited {
            size += variables.inherited_size;
            size -= shared.map_or(0, |shared| shared.hidden_size);
        }
        for (name, value) in &own.values {
            let below = shared.and_then(|shared| shared.values.get(name));
            let hidden =
                below.map_or_else(|| inherited_size(name), |below| variable_size(name, below));
            size = (size + variable_size(name, value)).saturating_sub(hidden);
        }
        size
    }

    /// The node's own layer, with the sums that a layer shared by many nodes needs.
    pub(super) fn into_shared_layer(self) -> super::Layer {
        let (mut layer, inherited) = (self.own, self.variables.inherited);
        for (name, value) in &layer.values {
            layer.size += variable_size(name, value);
            layer.hidden_size += inherited.get(name).map_or(0, |value| variable_size(name, value));
        }
        layer
    }
}
