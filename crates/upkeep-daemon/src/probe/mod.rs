//! Putting questions to services. What a probe says of a failure ends up in the journal, so it
//! quotes neither the values of variables nor what the service answered.

mod address;
mod control;
mod http;
pub(crate) mod label;
pub(crate) mod launcher;
pub(crate) mod output;
mod tls;

use std::{io, path::PathBuf, time::Duration};

use tokio::time::Instant;
use upkeep_keeper::{Job, Outcome};
use upkeep_model::Verdict;
use upkeep_protocol::{Probe, duration};

pub(crate) use self::control::request_stop;
use self::{address::Address, http::HttpCheck};
use crate::{Site, SiteError, clock::STALL, errand, forge::Forge, site};

/// A probe with its templates filled in, ready to be run any number of times.
pub(crate) struct Check {
    /// What it asks, for people.
    label: String,
    means: Means,
}

enum Means {
    Tcp(Address),
    Http(HttpCheck),
    Exec(Job),
    Control(PathBuf),
}

impl Check {
    pub fn new(probe: &Probe, site: &Site) -> Result<Self, SiteError> {
        let placement = &site.placement;
        let (label, means) = match probe {
            Probe::Tcp(target) => {
                let shown = placement.describe(target);
                let label = if shown.contains(':') { shown } else { format!("port {shown}") };
                let address = Address::parse(&placement.expand(target)?.to_string_lossy());
                let invalid = || SiteError::Spec(format!("`{target}` is not a PORT or HOST:PORT"));
                (label, Means::Tcp(address.ok_or_else(invalid)?))
            }
            Probe::Http { url, status, headers } => {
                let (label, check) = HttpCheck::new(placement, url, status, headers)?;
                (label, Means::Http(check))
            }
            Probe::Exec(command) => {
                let job =
                    Job { launch: site.launch(command)?, stdin: vec![], keep_leftovers: false };
                (format!("its probe `{}`", label::program(command)), Means::Exec(job))
            }
            Probe::Control => ("its control socket".into(), Means::Control(control_path(site)?)),
            Probe::Output(_) => return Err(SiteError::Spec("`output` cannot be polled".into())),
        };
        Ok(Self { label, means })
    }

    /// The port that it connects to, if that is one of this machine's loopback.
    pub fn loopback_port(&self) -> Option<u16> {
        match &self.means {
            Means::Tcp(address) => address.loopback_port(),
            Means::Http(check) => check.address.loopback_port(),
            Means::Exec(_) | Means::Control(_) => None,
        }
    }

    pub async fn run(&self, forge: &Forge, timeout: Duration) -> Verdict {
        let label = &self.label;
        loop {
            let started = Instant::now();
            return match tokio::time::timeout(timeout, self.ask(forge)).await {
                Ok(Ok(verdict)) => verdict,
                Ok(Err(error)) if is_absence(&error) => {
                    Verdict::Refused(format!("{label} is not listening"))
                }
                Ok(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    Verdict::TimedOut(format!("{label} takes no more connections"))
                }
                Ok(Err(error)) => Verdict::Failed(format!("{label} failed: {error}")),
                // It was the daemon that did not run.
                Err(_) if started.elapsed() > timeout + STALL => continue,
                Err(_) => Verdict::TimedOut(format!(
                    "{label} gave no answer in {}",
                    duration::format(timeout)
                )),
            };
        }
    }

    async fn ask(&self, forge: &Forge) -> io::Result<Verdict> {
        let failed = |how: String| Verdict::Failed(format!("{} {how}", self.label));
        Ok(match &self.means {
            Means::Tcp(address) => address.connect().await.map(|_| Verdict::Passed(None))?,
            Means::Http(check) => match check.status().await? {
                status if check.accepts(status) => Verdict::Passed(None),
                status => failed(format!("answered {status}")),
            },
            Means::Control(path) => match control::status(path).await? {
                Ok(status) => Verdict::Passed(Some(status)),
                Err(how) => failed(how),
            },
            Means::Exec(job) => match errand::run_repeatable(forge, job).await? {
                Outcome::Finished { exit, .. } if exit.code == Some(0) => Verdict::Passed(None),
                Outcome::Finished { exit, .. } => failed(site::exit(exit).to_string()),
                Outcome::Unlaunchable { error } => failed(format!("did not run: {}", error.reason)),
            },
        })
    }
}

pub(crate) fn control_path(site: &Site) -> Result<PathBuf, SiteError> {
    let none = || SiteError::Spec("it has no control socket".into());
    Ok(site.placement.path(site.spec.control.as_ref().ok_or_else(none)?)?)
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
}
