//! Maps each project to its standing run, the run that holds its services.
//!
//! The record is stored twice: in an index, under a hash of the project's key, and in the run's
//! folder. Either copy is enough to find the run, and [`claim`] repairs the other. If both are
//! deleted, the run's journal still names its project.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use upkeep_core::{Project, RunId};

use crate::{FileError, Home, IoContext, RunDir, atomic, discard, files, journal, json, task_runs};

const VERSION: u32 = 1;
const HASH_BYTES: usize = 16;

/// Enough bytes of a journal to include the kinds of its first two events.
const JOURNAL_START: u64 = 2048;

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    v: u32,
    key: String,
    run: RunId,
}

/// The standing run of the project with this key. Scans all runs only if the index has no entry.
pub fn find(home: &Home, key: &str) -> Result<Option<RunId>, FileError> {
    if let Some(record) = read(&index_path(home, key))?.filter(|record| record.key == key) {
        let run = home.run(&record.run);
        // The run may have been pruned, and its name given to another project.
        let is_same_project = match read(&run.project())? {
            Some(owner) => owner.key == key,
            None => run.path().is_dir(),
        };
        if is_same_project {
            return Ok(Some(record.run));
        }
    }
    let has_matching_record =
        |run: &RunId| matches!(read(&home.run(run).project()), Ok(Some(owner)) if owner.key == key);
    let runs = possible_standing_runs(home)?;
    let has_matching_journal = |run: &&RunId| {
        let run = home.run(run);
        !run.project().exists()
            && project_in_journal(&run).is_some_and(|project| project.key == key)
    };
    let by_record = runs.iter().find(|run| has_matching_record(run));
    Ok(by_record.or_else(|| runs.iter().find(has_matching_journal)).cloned())
}

pub fn is_standing(run: &RunDir) -> bool {
    run.project().exists() || project_in_journal(run).is_some()
}

fn project_in_journal(run: &RunDir) -> Option<Project> {
    // Only a task run has `run-created`. There may be thousands, so avoid loading their journals.
    let mut start = Vec::new();
    let first = fs::File::open(journal::first_segment(run));
    let _ = first.and_then(|file| file.take(JOURNAL_START).read_to_end(&mut start));
    if memchr::memmem::find(&start, br#""kind":"run-created""#).is_some() {
        return None;
    }
    let (state, _) = journal::load(run).ok()?;
    state.project.filter(|_| state.task_run.is_none())
}

/// What is known of a run's project without its journal. With no record, it is its own project.
pub fn recorded_project(run: &RunDir) -> Project {
    let record = read(&run.project()).ok().flatten();
    let key = record.map_or_else(|| format!("run:{}", run.id()), |record| record.key);
    let file = key.strip_prefix("file:").map(PathBuf::from).filter(|file| file.exists());
    Project { file, boot: false, ..Project::new(run.id().clone(), key) }
}

/// Writes both records again, if the record in the run's folder is missing.
pub fn restore(home: &Home, run: &RunDir, key: &str) -> Result<(), FileError> {
    if run.project().exists() {
        return Ok(());
    }
    let record = Record { v: VERSION, key: key.to_owned(), run: run.id().clone() };
    json::write(&run.project(), &record)?;
    let index = index_path(home, key);
    files::create_dir(&home.projects()).context("create", &home.projects())?;
    if index.exists() { Ok(()) } else { json::write(&index, &record) }
}

/// The copy of a run's record that each keeper, the parent of a service's process, has in memory,
/// so that the project can be found after the home was deleted.
#[derive(Debug)]
pub struct SavedRecord(Option<Vec<u8>>);

impl SavedRecord {
    pub fn read(instance_dir: &Path) -> Self {
        Self(Self::path(instance_dir).and_then(|path| json::read_bytes(&path).ok()))
    }

    /// Writes the record again if it is missing. All keepers of the run write the same bytes.
    pub fn restore(&self, instance_dir: &Path) {
        if let Some((path, bytes)) = Self::path(instance_dir).zip(self.0.as_ref())
            && !path.exists()
        {
            let _ = atomic::write_unsynced(&path, bytes);
        }
    }

    fn path(instance_dir: &Path) -> Option<PathBuf> {
        Home::of_instance_folder(instance_dir).map(|(home, run, _)| home.run(&run).project())
    }
}

/// Every run, sorted by name. [Copies](original_of) are left out, or each boot would start them.
pub fn runs(home: &Home) -> Result<Vec<RunId>, FileError> {
    Ok(home.runs()?.into_iter().filter(|run| original_of(home, run).is_none()).collect())
}

/// As [`runs`], without those that are marked as task runs, of which there may be thousands.
pub fn possible_standing_runs(home: &Home) -> Result<Vec<RunId>, FileError> {
    let mut runs = home.runs()?;
    runs.retain(|run| !task_runs::is_marked(&home.run(run)) && original_of(home, run).is_none());
    Ok(runs)
}

/// The standing run that this folder is a copy of, as when someone made a backup beside it.
pub fn original_of(home: &Home, run: &RunId) -> Option<RunId> {
    let record_of = |run: &RunId| read(&home.run(run).project()).ok()?;
    let record = record_of(run).filter(|record| record.run != *run)?;
    (record_of(&record.run)? == record).then_some(record.run)
}

/// Finds or durably creates `project`'s run. Only the daemon calls this, one call at a time.
pub fn claim(home: &Home, project: &Project) -> Result<RunId, FileError> {
    let run = match find(home, &project.key)? {
        Some(run) => run,
        None => free_name(home, &project.name)?,
    };
    let record = Record { v: VERSION, key: project.key.clone(), run };
    let run = home.run(&record.run);
    let copies = [(run.path(), run.project()), (&home.projects(), index_path(home, &record.key))];
    for (dir, path) in copies {
        if read(&path)?.as_ref() != Some(&record) {
            files::create_dir_synced(dir).context("create", dir)?;
            json::write(&path, &record)?;
        }
    }
    Ok(record.run)
}

/// Whether a run's name is taken. A run whose creation was interrupted does not count.
pub fn is_in_use(run: &RunDir) -> Result<bool, FileError> {
    Ok(run.project().exists() || journal::load(run)?.0.project.is_some())
}

/// Moves a run's folder to the trash, which frees its name. Only the daemon calls this.
pub fn release(home: &Home, run: &RunId) -> Result<(), FileError> {
    let run = home.run(run);
    let index = read(&run.project())?.map(|record| index_path(home, &record.key));
    // The index entry goes first: it can be rebuilt from the folder, and is useless without it.
    index.iter().try_for_each(|path| files::delete(path))?;
    discard::move_to_trash(run.path())
}

/// Tells readers that a task run was edited, by touching its folder and the folder of all runs.
/// Readers watch only the latter for finished runs, and then look for the run with a new time.
pub fn announce_edit(home: &Home, run: &RunDir) -> Result<(), FileError> {
    [run.path(), &home.runs_dir()].into_iter().try_for_each(|dir| {
        let touch = |folder: fs::File| folder.set_modified(std::time::SystemTime::now());
        fs::File::open(dir).and_then(touch).context("touch", dir)
    })
}

/// The first unused name among `shop`, `shop-2`, `shop-3` and so on.
pub fn free_name(home: &Home, name: &RunId) -> Result<RunId, FileError> {
    let (mut candidate, mut number) = (name.clone(), 1);
    while is_taken(&home.run(&candidate))? {
        number += 1;
        candidate = name.numbered(number);
    }
    Ok(candidate)
}

/// A folder with only temporary files, as a killed [`claim`] leaves, is free.
fn is_taken(run: &RunDir) -> Result<bool, FileError> {
    let entries = files::if_present(fs::read_dir(run.path())).context("list", run.path())?;
    let is_temp = |entry: fs::DirEntry| atomic::is_temp(&entry.file_name());
    Ok(entries.into_iter().flatten().any(|entry| !entry.is_ok_and(is_temp)))
}

fn index_path(home: &Home, key: &str) -> PathBuf {
    home.projects().join(file_name(key))
}

/// The name of a per-project file, which is a hash of the project's key.
pub(crate) fn file_name(key: &str) -> String {
    hex::encode(&Sha256::digest(key)[..HASH_BYTES]) + ".json"
}

fn read(path: &Path) -> Result<Option<Record>, FileError> {
    match json::read(path, VERSION) {
        Err(error) if error.is_missing() || error.is_corrupt() => Ok(None),
        result => result.map(Some),
    }
}
