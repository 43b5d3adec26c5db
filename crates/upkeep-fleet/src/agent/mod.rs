//! The *agent*: the process that ties a host to its fleet. It is a client of the host's daemon, and
//! only dials out, so supervision does not depend on it or on NATS.
//!
//! It waits until it is connected, and is sure that this home (upkeep's state folder) is the host.
//! Then it does four things on one thread:
//!
//! - `reporter` stores the host's state, which `observer` reads from the journals on another thread.
//! - [`crate::executor`] carries out orders.
//! - [`crate::events`] publishes the journals' events.
//! - `queries` answers operators' questions.
//!
//! If the home turns out not to be the host after all, the agent exits, and its successor waits.

mod observer;
mod pace;
mod queries;
mod reporter;

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task;
use tokio::time::{sleep, timeout};
use upkeep_client_core::{Client, ClientExt, Principal};
use upkeep_os::async_io::SignalReceiver;
use upkeep_os::daemon;
use upkeep_os::sd_notify::Notifier;
use upkeep_os::signal::Signal;

use self::pace::Backoff;
use self::reporter::{Reporter, Sources};
use crate::executor::{self, OrdersStatus};
use crate::host::link::{Link, LinkRecorder, Obstacle};
use crate::host::{HostContext, ReportWriter, claim, leave, service};
use crate::nats::Connection;
use crate::query::Answer;
use crate::{Error, ErrorExt, Result, events, runtime};

/// How often the agent tells the daemon that its event loop is alive.
const WATCHDOG_INTERVAL: Duration = Duration::from_secs(2);

/// How long an agent that is being stopped tries to store one more report.
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// The longest wait between attempts, while NATS is away and while a person is needed.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3);
const MAX_REFUSED_DELAY: Duration = Duration::from_secs(30);

/// How long a connection is down before the agent asks why.
const DIAGNOSIS_DELAY: Duration = Duration::from_secs(2);

/// Why the agent has stopped acting as the host, when that is no error.
enum Ending {
    Stopped,
    Left,
}

/// Runs as the agent of `UPKEEP_HOME`, until the daemon stops it.
pub fn main() -> Result<()> {
    daemon::set_name(c"upkeep-agent");
    let client = Client::from_env()?.with_program(daemon::own_executable());
    runtime::run(run(client.on_behalf_of(Principal::Upkeep)))
}

async fn run(client: Client) -> Result<()> {
    let failed = |cause| Error::failed(format!("cannot catch signals: {cause}"));
    let mut stop = SignalReceiver::new(Signal::TERM).map_err(failed)?;
    let host = HostContext::load(&client)?;
    // `fleet join` reads the link once the agent is ready, and must not find an earlier agent's.
    let link = host.as_ref().map(LinkRecorder::new);
    task::spawn_local(notify_daemon());
    let ending = match host.zip(link) {
        Some((host, link)) => act_as_host(Rc::new(host), &link, &mut stop).await?,
        None => Ending::Left,
    };
    if let Ending::Left = ending {
        tokio::select! {
            _ = stop.recv() => {}
            () = request_own_stop(&client) => {}
        }
    }
    Ok(())
}

async fn act_as_host(
    host: Rc<HostContext>,
    link: &LinkRecorder,
    stop: &mut SignalReceiver,
) -> Result<Ending> {
    let (connection, writer) = tokio::select! {
        _ = stop.recv() => return Ok(Ending::Stopped),
        admitted = wait_for_admission(&host, link) => admitted,
    };
    let (signals, signal_receiver) = mpsc::unbounded_channel();
    let (order_sender, orders) = watch::channel(OrdersStatus::default());
    let home = observer::start(&host, signals.clone())?;
    let mut reporter =
        Reporter::new(&host, &connection, writer, link, Sources { home, orders }, signals);
    // In this order, the executor has loaded its state before the first report is made, and the
    // agent answers queries by the time that the host is online.
    let request_to_leave = tokio::select! {
        biased;
        _ = stop.recv() => None,
        _ = executor::run(host.clone(), connection.clone(), order_sender) => None,
        request = queries::answer_until_leave(&host, &connection) => Some(request),
        error = reporter.run() => return Err(error),
        _ = events::publish(host.clone(), connection.clone(), signal_receiver) => None,
        () = diagnose_outages(&host, &connection, link) => None,
    };
    let Some(request) = request_to_leave else {
        // `down --all` stops the agent last, and the fleet should know what else has stopped.
        let _ = timeout(LAST_REPORT_TIMEOUT, reporter.report()).await;
        return Ok(Ending::Stopped);
    };
    let announced = leave::announce(&host, &connection).await.map_err(Error::from);
    let left = announced.and_then(|()| leave::forget(&host.client));
    request.reply(left.as_ref().map(|()| Answer::Left)).await;
    left.map(|()| Ending::Left)
}

/// Tries until NATS accepts this home as the host.
async fn wait_for_admission(host: &HostContext, link: &LinkRecorder) -> (Connection, ReportWriter) {
    let mut backoff = Backoff::default();
    loop {
        let obstacle = match admit(host, link).await {
            Ok(admitted) => return admitted,
            Err(obstacle) => obstacle,
        };
        let limit = if obstacle.is_temporary() { MAX_RETRY_DELAY } else { MAX_REFUSED_DELAY };
        link.record(Link::Offline(obstacle));
        sleep(backoff.next(limit)).await;
    }
}

/// Connects, claims the invite, and waits for as long as a clone of this machine is reporting.
async fn admit(
    host: &HostContext,
    link: &LinkRecorder,
) -> Result<(Connection, ReportWriter), Obstacle> {
    let connection = host.connect().await?;
    let mut writer = ReportWriter::new(&connection, &host.settings, &host.member.name);
    loop {
        claim::claim(host, &connection).await?.require()?;
        if !writer.is_contested(&host.empty_report()).await? {
            return Ok((connection, writer));
        }
        link.record(Link::Offline(Obstacle::Cloned));
        sleep(host.settings.heartbeat()).await;
    }
}

/// Records why the connection stays down, which may be a revocation. The NATS client reconnects by
/// itself and gives no cause, so this opens a second connection to get one.
async fn diagnose_outages(host: &HostContext, connection: &Connection, link: &LinkRecorder) {
    let is_down = || connection.ready().is_err();
    loop {
        sleep(DIAGNOSIS_DELAY).await;
        if is_down()
            && let Err(error) = host.connect().await
            && is_down()
        {
            link.record(Link::Offline(error.into()));
            sleep(MAX_REFUSED_DELAY).await;
        }
    }
}

/// The agent is ready at once, because NATS may be down when the machine starts.
async fn notify_daemon() {
    let notifier = Notifier::from_env();
    notifier.ready();
    loop {
        notifier.ping_watchdog();
        sleep(WATCHDOG_INTERVAL).await;
    }
}

/// Asks the daemon to stop this process, which it would restart after a plain exit.
async fn request_own_stop(client: &Client) {
    eprintln!("this machine is in no fleet");
    loop {
        let client = client.clone();
        // This fails while no daemon is running.
        let _ = runtime::blocking(move || service::stop(&client)).await;
        sleep(MAX_RETRY_DELAY).await;
    }
}
