//! Finds a config file, and works out which project it belongs to.

use std::path::{self, Path, PathBuf};
use std::{fs, io};

use toml::de::DeTable;
use upkeep_core::{Project, RunId};

use crate::document::{self, Table, Value};
use crate::files::local_file_of;
use crate::keys;
use crate::problem::Error;
use crate::source::{self, MAX_CONFIG_BYTES, ReadError, SourceFile};

pub const FILE_NAME: &str = "upkeep.toml";

const MAX_ID: usize = 256;

/// The longest line that is parsed in a file with syntax errors, in bytes.
const MAX_RECOVERED_LINE: usize = 64 << 10;

/// Finds `upkeep.toml` in `start`, or in the nearest folder above it.
pub fn find(start: &Path) -> Option<PathBuf> {
    // A dangling link counts as found. Skipping it would act on the project in a parent folder.
    let start = real_path(start).ok()?;
    start.ancestors().map(|dir| dir.join(FILE_NAME)).find(|file| file.symlink_metadata().is_ok())
}

/// Identifies the project even if its config is invalid or deleted, so that it can be stopped.
pub fn identify(file: &Path) -> Result<Project, Error> {
    let mut project = identify_portable(file)?;
    let local = local_file_of(file).and_then(|local| source::read(&local, MAX_CONFIG_BYTES).ok());
    if let Some(bytes) = local {
        read_identity(&bytes, &mut project);
    }
    Ok(project)
}

/// Like [`identify`], without the local override, which other machines do not get.
pub fn identify_portable(file: &Path) -> Result<Project, Error> {
    let (_, mut project) = locate(file)?;
    let bytes = match source::read(file, MAX_CONFIG_BYTES) {
        Ok(bytes) => bytes,
        Err(ReadError::Missing) => return Ok(Project { file: None, ..project }),
        Err(error @ (ReadError::IsFolder | ReadError::NotRegular)) => {
            return Err(unreadable(file, &error));
        }
        Err(ReadError::TooLarge(_) | ReadError::Other(_)) => return Ok(project),
    };
    read_identity(&bytes, &mut project);
    Ok(project)
}

/// Applies the `name`, `id` and `boot` of one file, as far as they are valid.
fn read_identity(bytes: &[u8], project: &mut Project) {
    let source = SourceFile::decode(String::new(), 0, bytes);
    let parsed =
        document::check_toml_size(&source.text).ok().and_then(|()| document::parse(&source).ok());
    let top = parsed.unwrap_or_else(|| recover_top_level(&source.text));
    let text = |key: &str| top.get(key)?.get_ref().as_str();
    if let Some(name) = text(keys::NAME.name).and_then(|name| name.parse().ok()) {
        project.name = name;
    }
    if let Some(key) = text(keys::ID.name).and_then(id_key) {
        project.key = key;
    }
    if let Some(boot) = top.get(keys::BOOT.name).and_then(|boot| boot.get_ref().as_bool()) {
        project.boot = boot;
    }
}

/// Recovers the top-level settings of a file with syntax errors. Each line is parsed alone, because
/// the parser's own recovery may skip valid lines after an invalid line.
fn recover_top_level(text: &str) -> DeTable<'_> {
    let lines = text.lines().map(str::trim_start).take_while(|line| !line.starts_with('['));
    let names = [keys::NAME.name, keys::ID.name, keys::BOOT.name];
    let candidates = lines.filter(|line| {
        line.len() <= MAX_RECOVERED_LINE && names.iter().any(|key| line.contains(key))
    });
    let entries = candidates
        .filter_map(|line| DeTable::parse(line).ok())
        .flat_map(|table| table.into_inner());
    entries.filter(|(key, _)| names.contains(&key.get_ref().as_ref())).collect()
}

/// The project of a folder that has no config. Adding a config later keeps the same project.
pub fn folder_project(dir: &Path) -> Result<Project, Error> {
    locate(&dir.join(FILE_NAME)).map(|(_, project)| Project { file: None, ..project })
}

/// Returns the folder that relative paths start from, and the project as it is without `name` and
/// `id`. The daemon tells projects apart by their `key`.
pub(crate) fn locate(file: &Path) -> Result<(PathBuf, Project), Error> {
    let (Some(parent), Some(file_name)) = (file.parent(), file.file_name()) else {
        return Err(unreadable(file, &ReadError::IsFolder));
    };
    let dir = resolve(&Path::new(".").join(parent))?;
    let file = dir.join(file_name);
    let key = format!("file:{}", resolve(&file)?.display());
    let name = RunId::sanitized(&dir.file_name().unwrap_or_default().to_string_lossy());
    require_utf8(&file)?;
    Ok((dir, Project { name, key, file: Some(file), boot: true, overrides: Vec::new() }))
}

pub(crate) fn read(top: &Table<'_>, default: Project) -> Project {
    Project {
        name: top.read(keys::NAME, read_name).unwrap_or(default.name),
        key: top.read(keys::ID, read_id).unwrap_or(default.key),
        boot: top.parse(keys::BOOT).unwrap_or(default.boot),
        ..default
    }
}

fn read_name(value: &Value<'_>) -> Option<RunId> {
    let text = value.text()?;
    let help = || format!("try `name = \"{}\"`", RunId::sanitized(text));
    text.parse::<RunId>().map_err(|error| value.error(error.to_string(), help())).ok()
}

fn read_id(value: &Value<'_>) -> Option<String> {
    id_key(value.text()?).or_else(|| {
        let message = format!("`id` must be one line of 1 to {MAX_ID} bytes");
        value.reject(message, "use any text that no other project uses")
    })
}

fn id_key(id: &str) -> Option<String> {
    let is_valid = !id.trim().is_empty() && id.len() <= MAX_ID && !id.contains(char::is_control);
    is_valid.then(|| format!("id:{id}"))
}

/// Returns the real path, which must be UTF-8 because it is stored as JSON.
pub fn resolve(path: &Path) -> Result<PathBuf, Error> {
    let real = real_path(path).map_err(|error| unreadable(path, &error.into()))?;
    require_utf8(&real)?;
    Ok(real)
}

/// Resolves as much of a path as exists, so that a deleted project keeps its key.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(Path::new(".").join(path))?;
    let real = path.ancestors().find_map(|ancestor| {
        let mut real = fs::canonicalize(ancestor).ok()?;
        real.extend(path.strip_prefix(ancestor).ok()?);
        Some(real)
    });
    Ok(real.unwrap_or(path))
}

fn require_utf8(path: &Path) -> Result<(), Error> {
    let help = "rename the folder or file whose name has the bytes shown as \\x";
    let error = || Error::new(format!("the path {path:?} is not UTF-8"), help);
    path.to_str().map(drop).ok_or_else(error)
}

pub(crate) fn unreadable(file: &Path, error: &ReadError) -> Error {
    let help = match error {
        ReadError::Missing => "check the path, or create the file",
        ReadError::IsFolder | ReadError::NotRegular => {
            "a config must be a regular file, such as upkeep.toml"
        }
        ReadError::TooLarge(_) => "check that this is the right file, or split the project",
        ReadError::Other(_) => "check the path and its permissions",
    };
    let name = file.display().to_string();
    Error::new(format!("cannot read {name}: {error}"), help).in_file(&name)
}
