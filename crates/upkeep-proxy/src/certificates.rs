//! Chooses the certificate for a handshake, and reloads those whose files have changed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::time::Instant;
use upkeep_core::{NodeName, Protocol, Route, RunId, TlsFiles};

/// Handshakes look at a certificate's file no more often than this.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub const ALPN_H2: &[u8] = b"h2";

#[derive(Default)]
pub struct Certificates(RefCell<Vec<HostCertificate>>);

struct HostCertificate {
    host: Option<String>,
    certificate: Rc<RefCell<Certificate>>,
}

struct Certificate {
    files: TlsFiles,
    protocol: Protocol,
    /// The last pair that could be used, and what its certificate's file held.
    loaded: Option<(Arc<ServerConfig>, Vec<u8>)>,
    /// Why the files could not be used when they were last checked.
    problem: Option<String>,
    checked_at: Instant,
}

impl Certificates {
    /// Returns the services that have no usable certificate, each with the reason.
    pub fn set_routes(&self, routes: &[Route]) -> Vec<(RunId, NodeName, String)> {
        let mut known = BTreeMap::new();
        for HostCertificate { certificate, .. } in self.0.take() {
            let Certificate { files, protocol, .. } = &*certificate.borrow();
            known.insert((files.clone(), *protocol), certificate.clone());
        }
        let mut failures = Vec::new();
        for Route { run, node, endpoint, .. } in routes {
            let Some(files) = &endpoint.tls else { continue };
            let new = || Rc::new(Certificate::new(files.clone(), endpoint.protocol).into());
            let certificate = known.entry((files.clone(), endpoint.protocol)).or_insert_with(new);
            certificate.borrow_mut().check();
            if let Certificate { loaded: None, problem: Some(why), .. } = &*certificate.borrow() {
                failures.push((run.clone(), node.clone(), why.clone()));
            }
            let (host, certificate) = (endpoint.host.clone(), certificate.clone());
            self.0.borrow_mut().push(HostCertificate { host, certificate });
        }
        failures
    }

    /// The certificate of the host that the client names, or else that of a route for any host, or
    /// else the first.
    pub fn choose(&self, server_name: Option<&str>) -> Option<Arc<ServerConfig>> {
        let (all, name) = (self.0.borrow(), server_name.unwrap_or_default().trim_end_matches('.'));
        let is_named = |host: &String| host.eq_ignore_ascii_case(name);
        let named = all.iter().filter(|entry| entry.host.as_ref().is_some_and(is_named));
        let for_any_host = all.iter().filter(|entry| entry.host.is_none());
        let mut candidates = named.chain(for_any_host).chain(all.iter());
        candidates.find_map(|entry| entry.certificate.borrow_mut().current())
    }
}

impl Certificate {
    fn new(files: TlsFiles, protocol: Protocol) -> Self {
        Self { files, protocol, loaded: None, problem: None, checked_at: Instant::now() }
    }

    fn current(&mut self) -> Option<Arc<ServerConfig>> {
        if self.checked_at.elapsed() >= CHECK_INTERVAL {
            self.check();
        }
        self.loaded.as_ref().map(|(config, _)| config.clone())
    }

    /// Logs a problem once, and not again until it changes.
    fn check(&mut self) {
        self.checked_at = Instant::now();
        let problem = self.load_if_changed().err();
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.problem) {
            // `eprintln!` would end the proxy if nothing reads its output.
            let _ = writeln!(io::stderr(), "certificate not loaded: {problem}");
        }
        self.problem = problem;
    }

    /// Only the certificate's content is compared, because a key cannot change without it.
    fn load_if_changed(&mut self) -> Result<(), String> {
        let TlsFiles { cert, key } = &self.files;
        upkeep_http::tls::check_regular(cert, key)?;
        let content = fs::read(cert).unwrap_or_default();
        if self.loaded.as_ref().is_some_and(|(_, loaded)| *loaded == content) {
            return Ok(());
        }
        let mut config = upkeep_http::tls::load_server(cert, key)?;
        if self.protocol == Protocol::Http {
            config.alpn_protocols = [ALPN_H2, b"http/1.1", b"http/1.0"].map(Vec::from).into();
        }
        self.loaded = Some((Arc::new(config), content));
        Ok(())
    }
}
