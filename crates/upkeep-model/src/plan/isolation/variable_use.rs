//! Finds out whether a service's settings use the variables by which its copy in an isolated run
//! (`upkeep run --isolated`) differs from the original, directly or through other variables.

use std::collections::BTreeSet;

use upkeep_core::{Node, Plan, Template, data_folder, mentioned_variables, port_variable};

pub(super) struct VariableUse<'a> {
    node: &'a Node,
    plan: &'a Plan,
}

impl<'a> VariableUse<'a> {
    pub fn new(node: &'a Node, plan: &'a Plan) -> Self {
        Self { node, plan }
    }

    pub fn passes_port_to_program(&self) -> bool {
        self.mentions(self.program_texts(), self.port_variables())
    }

    pub fn passes_data_folder_to_program(&self) -> bool {
        self.mentions(self.program_texts(), vec![data_folder::VARIABLE.into()])
    }

    /// Whether a path or a command with these texts is another for each copy of the service.
    pub fn tells_copies_apart<'t>(&self, texts: impl IntoIterator<Item = &'t str>) -> bool {
        let mut names = self.port_variables();
        names.extend([data_folder::VARIABLE, "UPKEEP_RUN", "UPKEEP_PID"].map(String::from));
        self.mentions(texts, names)
    }

    fn port_variables(&self) -> Vec<String> {
        let names = ["PORT".into(), port_variable(&self.node.name)];
        names.into_iter().filter(|_| self.node.port.is_some()).collect()
    }

    /// The service's own `run`, `dir` and variables. A config's top-level variables are left out:
    /// all of its nodes get those, so they do not show what this program reads.
    fn program_texts(&self) -> Vec<&'a str> {
        let spec = &self.node.spec;
        let own = spec.env.iter().filter(|assignment| !assignment.is_shared);
        let templates = own.map(|assignment| &assignment.value).chain(&spec.dir);
        spec.run.texts().into_iter().chain(templates.map(Template::as_str)).collect()
    }

    /// Whether a text mentions one of `builtins`, or a variable whose value is built from one.
    fn mentions<'t>(
        &self,
        texts: impl IntoIterator<Item = &'t str>,
        builtins: Vec<String>,
    ) -> bool {
        let is_builtin = |name: &str| builtins.iter().any(|builtin| builtin == name);
        let mut derived = BTreeSet::<&str>::new();
        for assignment in self.plan.env.iter().chain(&self.node.spec.env) {
            if assignment.value.variables().any(|name| is_builtin(name) || derived.contains(name)) {
                derived.insert(assignment.name.as_str());
            } else {
                derived.remove(assignment.name.as_str());
            }
        }
        let mut mentioned = texts.into_iter().flat_map(mentioned_variables);
        mentioned.any(|name| is_builtin(name) || derived.contains(name))
    }
}
