//! `doctor`'s check of the certificates of exposed services.
//!
//! After a renewal that leaves broken files, a proxy keeps serving the certificate that it loaded
//! earlier. So nothing else fails until that certificate expires, or the proxy restarts.

use std::collections::BTreeSet;

use upkeep_core::TlsFiles;
use upkeep_http::tls;
use upkeep_model::routes;

use super::context::CheckContext;
use super::finding::Finding;

pub(super) fn check(context: &CheckContext<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (run, state) in context.runs.iter() {
        let in_use = BTreeSet::from_iter(state.instances().filter_map(|(id, _)| {
            Some((id.node(), routes::endpoint_of(state, id)?.tls.as_ref()?))
        }));
        for (node, TlsFiles { cert, key }) in in_use {
            let loaded = tls::check_regular(cert, key).and_then(|()| tls::load_server(cert, key));
            if let Err(cause) = loaded {
                findings.push(Finding::problem(
                    format!("{}/{node} has no usable certificate on disk: {cause}", run.id()),
                    "repair the files; the proxy reads them again by itself",
                ));
            }
        }
    }
    findings
}
