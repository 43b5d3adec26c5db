//! Writes Prometheus's text format.

use std::fmt::Display;

use upkeep_client::Timestamp;

pub type Label<'a> = (&'a str, &'a dyn Display);

pub fn unix_time(time: Timestamp) -> f64 {
    time.since(Timestamp::default()).as_secs_f64()
}

/// The response text, built one metric at a time.
pub struct Exposition {
    pub text: String,
    /// What the name of each metric starts with.
    prefix: &'static str,
    /// The metric that is being written.
    name: &'static str,
}

impl Exposition {
    pub fn new(prefix: &'static str) -> Self {
        Self { text: String::new(), prefix, name: "" }
    }

    pub fn begin(&mut self, name: &'static str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.begin_as(kind, name, help);
    }

    pub fn begin_as(&mut self, kind: &str, name: &'static str, help: &str) {
        let prefix = self.prefix;
        self.text += &format!("# HELP {prefix}{name} {help}\n# TYPE {prefix}{name} {kind}\n");
        self.name = name;
    }

    pub fn add(&mut self, labels: &[Label<'_>], value: impl Into<f64>) {
        self.add_part("", labels, value.into());
    }

    /// Adds a series whose name has a suffix, as the parts of a histogram do.
    pub fn add_part(&mut self, suffix: &str, labels: &[Label<'_>], value: f64) {
        let label = |(name, value): &Label<'_>| {
            let text = value.to_string().replace('\\', r"\\").replace('"', "\\\"");
            format!("{name}=\"{}\"", text.replace('\n', r"\n"))
        };
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        self.text += &format!("{}{}{suffix}{labels} {value}\n", self.prefix, self.name);
    }
}
