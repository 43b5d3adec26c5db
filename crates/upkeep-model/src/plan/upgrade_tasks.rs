//! The tasks that an upgrade runs for itself: to fetch, to install, and to ask for a version.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use upkeep_core::{
    Assignment, CommandLine, Definition, FileId, InheritEnv, Kind, Node, NodeName, Policy, Spec,
    Template,
    upgrade::{
        FetchRequest, ReleaseInfo, ReleaseLocation, ReleaseSpec, UpgradeTarget, UpgradeTask,
        Version,
    },
};

use crate::CommandError;

/// How long `install` or `undo` may take, and `version`. A fetch ends by itself once it stalls.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const VERSION_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn specs(
    release: &ReleaseSpec,
    goal: &UpgradeTarget,
    target: &Version,
    nodes: &[Node],
    program: &Path,
) -> Result<BTreeMap<UpgradeTask, Spec>, CommandError> {
    let own = |run: &CommandLine| Spec {
        location: Some(ReleaseLocation::default()),
        ..Spec::new(run.clone())
    };
    let service = nodes.iter().find(|node| node.kind == Kind::Service).map(|node| &node.spec);
    let mut chores = BTreeMap::new();

    // It runs the release's own code, and so gets no more rights than that does.
    chores.extend(release.version.as_ref().map(|run| {
        let Spec { env, inherit_env, user, group, umask, .. } =
            service.cloned().unwrap_or(own(run));
        (UpgradeTask::Version, Spec { env, inherit_env, user, group, umask, ..own(run) })
    }));
    if let Some(install) = &release.install {
        let (there, back) = match (goal, &release.undo) {
            (UpgradeTarget::Rollback(_), Some(undo)) => (undo, Some(install)),
            (_, undo) => (install, undo.as_ref()),
        };
        chores.insert(UpgradeTask::Install, own(there));
        chores.extend(back.map(|back| (UpgradeTask::Undo, own(back))));
        return Ok(chores);
    }

    let (source, sha256) = match goal.clone() {
        UpgradeTarget::Upgrade { source: None, .. } => {
            return Err(CommandError::Other("there is no source".into()));
        }
        UpgradeTarget::Upgrade { source, sha256, .. } => (source, sha256),
        UpgradeTarget::Rollback(_) => (None, None),
    };
    let fetch = FetchRequest {
        source,
        sha256,
        public_key: release.public_key.clone(),
        programs: programs(release, nodes),
        into: ReleaseInfo::version_dir(&release.dir, target),
        scratch: ReleaseInfo::staging_dir(&release.dir),
    };
    let fetch =
        serde_json::to_string(&fetch).map_err(|error| CommandError::Other(error.to_string()))?;
    let words = [&program.to_string_lossy(), FetchRequest::ARG].map(Template::literal);
    // Whether a program can load depends on the service's PATH and LD_LIBRARY_PATH.
    let mut env = service.map(|spec| spec.env.clone()).unwrap_or_default();
    env.push(Assignment::new(FetchRequest::VARIABLE, Template::literal(&fetch)));
    let spec = Spec { env, inherit_env: InheritEnv::All, ..own(&CommandLine::Argv(words.into())) };
    chores.insert(UpgradeTask::Fetch, spec);
    Ok(chores)
}

pub(super) fn define(chore: UpgradeTask, name: NodeName, spec: FileId) -> Definition {
    let timeout = match chore {
        UpgradeTask::Fetch => None,
        UpgradeTask::Install | UpgradeTask::Undo => Some(INSTALL_TIMEOUT),
        UpgradeTask::Version => Some(VERSION_TIMEOUT),
    };
    Definition::ad_hoc_task(name, Policy { timeout, ..Policy::default() }, spec)
}

/// The programs of a release that its commands name by a plain relative path. A task's are needed
/// only if it runs before the swap.
fn programs(release: &ReleaseSpec, nodes: &[Node]) -> Vec<PathBuf> {
    let is_needed = |it: &&Node| it.kind == Kind::Service || release.before_swap.contains(&it.name);
    let of_nodes = nodes.iter().filter(is_needed).map(|it| (&it.spec.run, it.spec.dir.as_ref()));
    let commands = of_nodes.chain(release.version.iter().map(|run| (run, None)));
    let programs: BTreeSet<_> = commands.filter_map(|(run, dir)| program(run, dir)).collect();
    programs.into_iter().collect()
}

fn program(run: &CommandLine, dir: Option<&Template>) -> Option<PathBuf> {
    let word = match run {
        CommandLine::Argv(words) => words.first()?.as_str(),
        CommandLine::Shell(script) => script.split_whitespace().find(|word| *word != "exec")?,
    };
    let dir = dir.map_or("", Template::as_str);
    let is_plain = |text: &str| !text.contains(|c| "$`'\"\\*?[(;&|<>=~".contains(c));
    let path = Path::new(dir).join(word);
    let is_inside =
        path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    (word.contains('/') && is_plain(word) && is_plain(dir) && is_inside)
        .then(|| path.components().filter(|it| *it != Component::CurDir).collect())
}
