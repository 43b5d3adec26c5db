//! Builds config tables for tests. In each function, `keys` is extra lines for the same table.

/// A service that runs these fixture steps, and is ready once one of them prints `ready`.
pub fn service(name: &str, steps: &str, keys: &str) -> String {
    script(name, &format!("exec fixture {steps}"), keys)
}

/// A service that is ready at once, and then does nothing.
pub fn idle(name: &str, keys: &str) -> String {
    service(name, "print=ready", keys)
}

/// A service that runs a shell script, and is ready once that prints `ready`.
pub fn script(name: &str, script: &str, keys: &str) -> String {
    format!("[service.{name}]\nrun = '''{script}'''\nready.output = '^ready$'\n{keys}\n")
}

/// A service that runs these fixture steps, with its ready probe in `keys`.
pub fn probed(name: &str, steps: &str, keys: &str) -> String {
    format!("[service.{name}]\nrun = '''exec fixture {steps}'''\n{keys}\n")
}

/// A task that runs a shell script.
pub fn task(name: &str, script: &str, keys: &str) -> String {
    format!("[task.{name}]\nrun = '''{script}'''\n{keys}\n")
}
