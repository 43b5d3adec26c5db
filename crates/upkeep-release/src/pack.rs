//! Makes the source of an application's version (a folder, a file or a URL) into one verified file,
//! which can be sent to other machines and staged there.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use upkeep_os::fs::MetadataExt;

use crate::error::{IoContext, ReasonExt};
use crate::limits::Limits;
use crate::scratch::ScratchDir;
use crate::source::{self, Source};
use crate::tree::{Tree, entry_error, walk};
use crate::{Context, Progress, Reason, Result, StageRequest, layout, unpack};

/// The only top-level folder in the archive of a folder. Staging strips it, and no more.
const ARCHIVE_ROOT: &str = "release";

#[derive(Clone, Debug, Default)]
pub struct PackRequest {
    /// The absolute path of a folder, an archive or a single program, or the URL of a file.
    pub source: String,
    /// The file's hash in hex. If `None`, the file `SOURCE.sha256` is used if it exists.
    pub sha256: Option<String>,
    /// A minisign key. If set, the source must be a file, and `SOURCE.minisig` must exist.
    pub public_key: Option<String>,
    /// The files and folders to leave out if the source is a folder that holds them.
    pub excluded: Vec<PathBuf>,
    /// A work folder. It is emptied first, and removed when the result is dropped.
    pub scratch: PathBuf,
}

pub struct Packed {
    /// The file, which is in the work folder.
    pub path: PathBuf,
    /// The name that the file must have when it is staged.
    pub file_name: String,
    /// The file's signature, if the request had a key.
    pub minisig: Option<String>,
    /// The excluded paths that the source holds, relative to the source.
    pub left_out: Vec<PathBuf>,
    _scratch: ScratchDir,
}

/// Fetches and verifies a source, and checks that it unpacks. Its programs are not checked, because
/// they may be for another kind of machine.
pub fn pack(request: &PackRequest, progress: &mut dyn FnMut(Progress)) -> Result<Packed> {
    let env_var = |name: &str| std::env::var(name).ok();
    let context = &mut Context { limits: Limits::DEFAULT, env_var: &env_var, progress };
    let PackRequest { source, sha256, public_key, excluded, scratch } = request.clone();
    let staging = StageRequest { source, sha256, public_key, scratch, ..StageRequest::default() };
    let scratch = ScratchDir::prepare(&staging)?;
    let path = scratch.join("packed");
    let mut packed = File::create_new(&path).context("create", &path)?;
    let (file_name, left_out) = match Source::open(&staging, &scratch.join("download"), context)? {
        Source::Folder(folder) => {
            let excluded = [excluded, vec![request.scratch.clone()]].concat();
            (format!("{ARCHIVE_ROOT}.tar.gz"), archive(&folder, &excluded, &packed)?)
        }
        Source::File(mut file, name) => {
            file.rewind()
                .and_then(|()| io::copy(&mut file, &mut packed))
                .context("write", &path)?;
            (name, Vec::new())
        }
    };
    let minisig = match request.public_key {
        Some(_) => source::read_signature(&request.source, context)?,
        None => None,
    };

    (context.progress)(Progress::Unpacking);
    packed.rewind().context("read", &path)?;
    let mut tree = Tree::create(scratch.join("tree"), context.limits)?;
    let kind = unpack::unpack(Source::File(packed, file_name.clone()), &staging, &mut tree)?;
    layout::find_root(tree.finish()?, kind, &[])?;
    Ok(Packed { path, file_name, minisig, left_out, _scratch: scratch })
}

/// Writes a folder to `file` as a `.tar.gz`. Returns the paths of `excluded` that it left out.
fn archive(folder: &Path, excluded: &[PathBuf], file: &File) -> Result<Vec<PathBuf>> {
    let folder = folder.canonicalize().context("read", folder)?;
    // An excluded link is left out together with the file that it leads to.
    let real_paths = |path: &PathBuf| {
        let in_real_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        [in_real_parent(), path.canonicalize().ok()]
    };
    let excluded = Vec::from_iter(excluded.iter().flat_map(real_paths).flatten());
    let mut builder = tar::Builder::new(GzEncoder::new(BufWriter::new(file), Compression::fast()));
    builder.follow_symlinks(false);
    builder.sparse(false);
    let (mut left_out, mut has_files) = (Vec::new(), false);
    // The walk enters a folder if it gets `true`.
    walk(&folder, |path, kind| {
        let name = path.strip_prefix(&folder).unwrap_or(path);
        if excluded.iter().any(|excluded| excluded == path || *excluded == folder) {
            left_out.push(name.to_owned());
            return Ok(false);
        }
        if kind.is_file() || kind.is_dir() || kind.is_symlink() {
            has_files = true;
            let name = Path::new(ARCHIVE_ROOT).join(name);
            builder.append_path_with_name(path, name).context("pack", path)?;
        } else if !fs::symlink_metadata(path).context("read", path)?.is_socket() {
            return Err(entry_error(name, "is a device or another special file"));
        }
        Ok(true)
    })?;
    if !has_files {
        return Err(Reason::Archive.because("the source holds no files that may be sent"));
    }
    let finished = builder.into_inner().and_then(GzEncoder::finish);
    finished.and_then(|mut file| file.flush()).context("pack", &folder)?;
    Ok(left_out)
}
