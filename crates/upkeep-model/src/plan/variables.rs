//! Analyses a config's variables without expanding them: what each is assigned, and which inherited
//! variables a node's templates use. A node's `env` is a layer on top of the project's.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use upkeep_core::{Assignment, Kind, Spec, Template, is_reserved_variable};

/// The last assignment of each variable in one layer.
#[derive(Default)]
pub(super) struct Layer<'a>(BTreeMap<&'a str, Value<'a>>);

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub assignment: &'a Assignment,
    /// A hash of the assigned text and of the declared values that the text uses. Moving the
    /// assignment, even to another file, does not change the hash.
    pub hash: u64,
}

impl<'a> Layer<'a> {
    /// `below` is the layer that these assignments override.
    pub fn new(assignments: &'a [Assignment], below: &Self) -> Self {
        let mut layer = Self::default();
        for assignment in assignments {
            let mut hasher = DefaultHasher::new();
            (&assignment.value, &assignment.secret).hash(&mut hasher);
            for name in assignment.variables() {
                layer.get(name).or(below.get(name)).map(|used| used.hash).hash(&mut hasher);
            }
            layer.0.insert(&assignment.name, Value { assignment, hash: hasher.finish() });
        }
        layer
    }

    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.0.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }
}

/// The project's layer, which is analysed once for all nodes.
pub(super) struct ProjectLayer<'a> {
    assignments: &'a [Assignment],
    pub declared: Layer<'a>,
    /// The inherited variables that the assignments use.
    inherited: BTreeSet<&'a str>,
}

impl<'a> ProjectLayer<'a> {
    pub fn new(assignments: &'a [Assignment]) -> Self {
        let declared = Layer::new(assignments, &Layer::default());
        let inherited = used_from_below(assignments, BTreeSet::new(), true);
        Self { assignments, declared, inherited }
    }

    /// The inherited variables that a node's templates name, directly or through declared ones.
    pub fn named_by(&self, spec: &'a Spec, kind: Kind, has_port: bool) -> BTreeSet<&'a str> {
        let templates = spec.launch_templates().chain(spec.supervision_templates());
        let mut names =
            used_from_below(&spec.env, templates.flat_map(Template::variables).collect(), true);
        // An MCP server gets only the project's variables that it names. Other nodes get them all.
        if kind == Kind::Mcp {
            names = used_from_below(self.assignments, names, false);
        } else {
            names.retain(|name| self.declared.get(name).is_none());
            names.extend(&self.inherited);
        }
        // The path of an env file can use only inherited variables.
        names.extend(spec.env.iter().flat_map(path_variables));
        names.retain(|name| !(is_reserved_variable(name) || has_port && *name == "PORT"));
        // These are expanded before the node has a port, so `${PORT}` in them is the caller's.
        let in_numbers = spec.number_templates.iter().flat_map(Template::variables).collect();
        names.append(&mut used_from_below(
            self.assignments,
            used_from_below(&spec.env, in_numbers, false),
            false,
        ));
        names
    }
}

/// Follows `names` back through the assignments to the variables that they use from the layer
/// below. With `are_all_passed`, every assignment counts, because the process receives them all.
fn used_from_below<'a>(
    assignments: &'a [Assignment],
    mut names: BTreeSet<&'a str>,
    are_all_passed: bool,
) -> BTreeSet<&'a str> {
    let mut in_paths = BTreeSet::new();
    for assignment in assignments.iter().rev() {
        if names.remove(assignment.name.as_str()) || are_all_passed {
            names.extend(assignment.variables());
            in_paths.extend(path_variables(assignment));
        }
    }
    names.append(&mut in_paths);
    names
}

fn path_variables(assignment: &Assignment) -> impl Iterator<Item = &str> {
    assignment.file.iter().flat_map(Template::variables)
}
