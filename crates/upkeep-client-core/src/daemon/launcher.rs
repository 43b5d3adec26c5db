//! Starting the daemon for a command that needs it.

use std::{
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    thread,
    time::{Duration, Instant},
};

use upkeep_manager::Installation;
use upkeep_os::{
    daemon::spawn_detached,
    lock::Lock,
    poll::{Interest, wait_for},
    watch::Watcher,
};
use upkeep_store::{Home, daemon_lock, daemon_log, installation, spare_inodes};

use super::{
    background::{daemon_run, is_inside_a_node, last_words, open_private},
    connection::{Connection, Trouble, has_no_socket, unlink_from_original},
    status::DaemonStatus,
};
use crate::{Client, Error, ErrorExt, ErrorKind};

/// How long a daemon has to start and answer. It first reads the journal of every run.
const PATIENCE: Duration = Duration::from_secs(15);

/// How often the socket is tried meanwhile.
const PAUSE: Duration = Duration::from_millis(2);

/// How many daemons may die at birth before the command fails.
const ATTEMPTS: u32 = 3;

/// How long a service manager that took the request has to bring a daemon up.
const MANAGER_PATIENCE: Duration = Duration::from_secs(10);

/// How long a command waits for another that is doing the asking, or installing.
const TURN_PATIENCE: Duration = Duration::from_secs(60);

/// How often the manager is asked. It ignores a request while it thinks that the last daemon runs.
pub const MANAGER_PAUSE: Duration = Duration::from_millis(500);

/// A daemon that was started and has yet to answer.
struct Newborn {
    /// The other end is its stdin, so this becomes readable if it dies.
    lifeline: UnixStream,
    log_start: u64,
    /// Keeps other commands from starting a daemon too.
    _turn: Lock,
}

impl Client {
    /// Starts the daemon, unless it runs.
    pub fn start_daemon(&self) -> Result<DaemonStatus, Error> {
        wake(self)?;
        self.daemon()
    }
}

/// A connection to a daemon that answers, which is started if there is none.
pub fn wake(client: &Client) -> Result<Connection, Error> {
    unlink_from_original(&client.home)?;
    if has_no_socket(&client.home) && daemon_lock::is_held(&client.home).unwrap_or(false) {
        upkeep_keeper::discovery::HomeProcesses::find(&client.home).restore_daemon();
    }
    if let Some(connection) = connect(&client.home)? {
        return Ok(connection);
    }
    if client.asks_manager
        && let Ok(Some(installation)) = installation::read(&client.home)
    {
        match wake_through(&installation, &client.home)? {
            Ok(connection) => return Ok(connection),
            // A broken manager must not keep anyone from stopping a service.
            Err(cause) => {
                let line = format!(
                    "{}  WARN starting a daemon without {}: {cause}\n",
                    crate::now(),
                    installation.manager
                );
                let _ = daemon_log::append(&client.home, line.as_bytes());
            }
        }
    }
    wake_directly(client)
}

/// As [`wake`], but where a node may start no daemon, it waits for one however long that takes.
/// A task must not fail because its supervisor did.
pub(crate) fn wake_or_await(client: &Client) -> Result<Connection, Error> {
    let (home, mut watcher) = (&client.home, None);
    loop {
        match wake(client) {
            Err(error) if error.kind() != ErrorKind::Blocked && is_inside_a_node(home) => {
                // A silent daemon may thaw, and a new socket takes a moment to listen.
                let watcher: &mut Watcher = watcher.get_or_insert_default();
                let slept =
                    watcher.add(home.path()).and_then(|()| watcher.wait(Some(MANAGER_PAUSE), &[]));
                slept.map_err(|_| error)?;
            }
            outcome => return outcome,
        }
    }
}

/// `None` if no daemon listens.
fn connect(home: &Home) -> Result<Option<Connection>, Error> {
    match Connection::greet(home, PATIENCE) {
        Ok((connection, _)) => Ok(Some(connection)),
        Err(Trouble::Absent) => Ok(None),
        Err(trouble) => Err(trouble.explain(home)),
    }
}

/// Waits for the daemon that a manager has been asked for. `None` if it never comes.
pub fn await_managed(home: &Home) -> Result<Option<Connection>, Error> {
    let started = Instant::now();
    loop {
        match connect(home)? {
            None if started.elapsed() < MANAGER_PATIENCE => thread::sleep(PAUSE),
            connection => return Ok(connection),
        }
    }
}

/// The inner error is why the manager brought up no daemon.
fn wake_through(it: &Installation, home: &Home) -> Result<Result<Connection, String>, Error> {
    // This also refuses another user's home, in which we must make no file.
    home.create()?;
    let (started, mut turn, mut asked) = (Instant::now(), None, None::<Instant>);
    loop {
        // Whoever has the turn does the asking. The others leave the verdict to it.
        turn = turn.or_else(|| Lock::try_acquire(home.start_lock()).ok().flatten());
        if let Some(connection) = connect(home)? {
            return Ok(Ok(connection));
        }
        if started.elapsed() > if asked.is_some() { MANAGER_PATIENCE } else { TURN_PATIENCE } {
            return Ok(Err("it did not start one in time".into()));
        }
        if turn.is_some() && asked.is_none_or(|at| at.elapsed() > MANAGER_PAUSE) {
            if let Err(cause) = ask_manager(it, home) {
                return Ok(Err(cause));
            }
            asked = Some(Instant::now());
        }
        thread::sleep(PAUSE);
    }
}

/// Asks the service manager to start the daemon, and does not wait for the daemon to answer.
pub fn ask_manager(it: &Installation, home: &Home) -> Result<(), String> {
    if it.wakes_by_file() {
        spare_inodes::retry_if_full(home, || open_private(&home.wake_file()))
            .map(drop)
            .map_err(|error| error.to_string())
    } else {
        it.start().map_err(|error| error.to_string())
    }
}

fn wake_directly(client: &Client) -> Result<Connection, Error> {
    let (home, started) = (&client.home, Instant::now());
    let (mut newborn, mut deaths) = (None::<Newborn>, 0);
    loop {
        if let Some(connection) = connect(home)? {
            return Ok(connection);
        }
        if started.elapsed() > PATIENCE {
            return Err(Trouble::Silent.explain(home));
        }
        match &newborn {
            Some(it) if wait_for(Interest::read(&it.lifeline), PAUSE).unwrap_or(true) => {
                deaths += 1;
                if deaths == ATTEMPTS {
                    return Err(last_words(home, it.log_start));
                }
                newborn = None;
            }
            Some(_) => {}
            None => {
                newborn = launch(client)?;
                thread::sleep(PAUSE);
            }
        }
    }
}

/// `None` if a daemon is on its way up or down already.
fn launch(client: &Client) -> Result<Option<Newborn>, Error> {
    let home = &client.home;
    if is_inside_a_node(home) {
        return Err(Error::failed(
            "no daemon runs, and one started from inside a node would end with that node",
        )
        .with_help("run `upkeep daemon start` outside it"));
    }
    home.create()?;
    let attempt = || -> io::Result<Option<Newborn>> {
        let turn = spare_inodes::retry_if_full(home, || Lock::try_acquire(home.start_lock()))?;
        let Some(turn) = turn else { return Ok(None) };
        if daemon_lock::is_held(home)? {
            return Ok(None);
        }
        let log = spare_inodes::retry_if_full(home, || open_private(&home.daemon_log()))?;
        let log_start = log.metadata()?.len();
        let (lifeline, stdin) = UnixStream::pair()?;
        spawn_detached(daemon_run(&client.program, home).stdin(OwnedFd::from(stdin)).stderr(log))?;
        Ok(Some(Newborn { lifeline, log_start, _turn: turn }))
    };
    attempt().map_err(|cause| {
        Error::failed(format!("cannot start a daemon in {}: {cause}", home.path().display()))
    })
}
