//! The `/metrics` route: the state of all current runs, in Prometheus's text format.

mod exposition;
mod fleet;
mod runs;

use std::fmt::Display;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use upkeep_client::{Driver, RunId, Status};
use upkeep_client_core::{current_runs, status_with, traffic};
use upkeep_core::upgrade::Version;
use upkeep_view::usage::{Sample, Sampler};

use self::exposition::Exposition;
use super::call::Call;
use super::error::ApiResult;
use super::route::{Empty, Reply};

const PREFIX: &str = "upkeep_";
const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn read(call: &Call, _: Empty) -> ApiResult<Reply<String>> {
    let daemon_state = call.client.daemon()?.driver;
    let (mut runs, mut exposed, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for run in current_runs(&call.client)? {
        match status_with(&run, Some(daemon_state)) {
            Ok(status) => {
                exposed.extend(status.nodes.iter().any(|node| node.url.is_some()).then_some(run));
                runs.push(status);
            }
            Err(_) => unreadable.push(run.id().clone()),
        }
    }
    let text = render(daemon_state, &runs, &unreadable, &Sampler::default().sample(&runs))
        + &render_traffic(&traffic::read(&call.client, &exposed))
        + &call
            .read_fleet()
            .map(|reading| fleet::render(reading.ok().as_deref()))
            .unwrap_or_default();
    Ok(Reply::Other(([(CONTENT_TYPE, FORMAT)], text).into_response()))
}

fn render(daemon_state: Driver, runs: &[Status], unreadable: &[RunId], sample: &Sample) -> String {
    let mut page = Exposition::new(PREFIX);

    page.begin("build_info", "The version of upkeep, as a label.");
    page.add(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    page.begin("daemon_up", "Whether the daemon is responding. Without it nothing is restarted.");
    page.add(&[], daemon_state == Driver::Active);

    runs::render(&mut page, &Vec::from_iter(runs.iter().map(|run| (None, run))), sample);
    page.begin("run_readable", "Whether a run can be read. If not, it has no other metric.");
    runs.iter().for_each(|run| page.add(&[("run", &run.run)], true));
    unreadable.iter().for_each(|run| page.add(&[("run", run)], false));
    page.text
}

fn render_traffic(counts: &traffic::Counts) -> String {
    let mut page = Exposition::new(PREFIX);
    let mut versions = Vec::new();
    for ((run, node), traffic) in counts {
        for counted in &traffic.versions {
            let version = counted.version.as_ref().map_or("", Version::as_str);
            versions.push((run, node, version, counted));
        }
    }

    page.begin("proxy_requests_total", "The requests that a service's processes have taken.");
    for (run, node, version, counted) in &versions {
        page.add(&[("run", run), ("node", node), ("version", version)], counted.requests as f64);
    }
    page.begin("proxy_errors_total", "The requests that were answered with 5xx, or not at all.");
    for (run, node, version, counted) in &versions {
        page.add(&[("run", run), ("node", node), ("version", version)], counted.errors as f64);
    }
    page.begin_as("histogram", "proxy_latency_seconds", "The time until an answer began.");
    for (run, node, version, counted) in &versions {
        let labels: [(&str, &dyn Display); 3] =
            [("run", run), ("node", node), ("version", version)];
        let finite = counted.latency.iter().filter(|(bound, _)| bound.is_finite());
        let buckets = finite.map(|(bound, count)| (bound.to_string(), *count));
        for (bound, count) in buckets.chain([("+Inf".into(), counted.requests)]) {
            let [run, node, version] = labels;
            page.add_part("_bucket", &[run, node, version, ("le", &bound)], count as f64);
        }
        page.add_part("_sum", &labels, counted.latency_sum_seconds);
        page.add_part("_count", &labels, counted.requests as f64);
    }
    page.begin("proxy_unserved_total", "The requests that no process took in time.");
    for ((run, node), traffic) in counts {
        page.add(&[("run", run), ("node", node)], traffic.unserved as f64);
    }
    page.begin("proxy_open_requests", "The requests and streams that are open or waiting.");
    for ((run, node), traffic) in counts {
        page.add(&[("run", run), ("node", node)], traffic.open as f64);
    }
    page.text
}
