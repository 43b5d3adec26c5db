//! Separates a copied home (the folder of all state) from its original when a daemon starts, so
//! that the copy's daemon does not take over the original's processes.

use std::path::Path;
use std::{fs, io};

use upkeep_core::EventData;
use upkeep_model::{Effect, Run};
use upkeep_os::process;
use upkeep_store::daemon_state::recovery;
use upkeep_store::{Home, RunDir, files, gateway, journal, origin};

use crate::clock::Clock;

/// The caller must hold the daemon's lock.
pub(crate) fn separate_if_copy(home: &Home) -> io::Result<()> {
    if let Some(original) = upkeep_keeper::copies::original_of(home) {
        return separate(home, &original);
    }
    // A full disk must not prevent the daemon from starting.
    origin::record(home).unwrap_or_else(|error| tracing::warn!("{error}"));
    Ok(())
}

/// `record_as_new` ends the home's status as a copy. It is last, so an interruption means a repeat.
fn separate(home: &Home, original: &Path) -> io::Result<()> {
    origin::unshare_runs(home)?;
    for run in home.runs()? {
        let dir = home.run(&run);
        upkeep_keeper::copies::forget_processes(&dir)?;
        record_copy(&dir, original)?;
    }
    recovery::remove_restart(home).and(recovery::remove_running(home))?;
    let _ = fs::remove_file(home.upgrade_plan());
    disable_network(home)?;
    origin::record_as_new(home)?;
    let original = original.display();
    tracing::warn!("this home is a copy of {original}, so its services are marked as stopped");
    Ok(())
}

/// Turns off the copy's web gateway and its tunnel, and takes it out of its fleet. The copy would
/// compete with the original for its port, its place at the tunnel's hub, and its name as a host.
fn disable_network(home: &Home) -> io::Result<()> {
    if let Some(settings) = gateway::read(home).ok().flatten().filter(|settings| settings.is_on) {
        gateway::write(home, &gateway::Settings { is_on: false, ..settings })?;
    }
    files::if_present(fs::remove_dir_all(home.fleet_dir()))?;
    Ok(files::remove_synced(&home.tunnel())?)
}

/// Journals that the run is stopped here. A run that is down and owes no alert is left alone.
fn record_copy(dir: &RunDir, original: &Path) -> io::Result<()> {
    let (state, _) = journal::load(dir)?;
    if state.is_down() && !upkeep_store::alerts::any_undelivered(dir, &state) {
        return Ok(());
    }
    let (mut writer, state) = journal::Writer::open(dir, &process::epoch())?;
    let (mut model, now) = (Run::new(dir.id().clone(), state, 0), Clock::new().wake(None));
    model.record(now, EventData::HomeCopied { original: original.display().to_string() });
    let event = |effect| if let Effect::Record(event) = effect { Some(*event) } else { None };
    let events = Vec::from_iter(model.advance(now).into_iter().filter_map(event));
    writer.append(&events).map_err(io::Error::other)?;
    writer.release_reserve()?;
    writer.request_snapshot();
    writer.sync_job(Some(model.state())).run()?;
    Ok(())
}
