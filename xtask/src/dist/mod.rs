//! The `dist` lane: builds the release tarball, which is laid out like a prefix such as
//! `/usr/local`.

mod notices;

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::{self, Binary, Profile, Report, Upkeep, command, guard};

const VERSION: &str = env!("CARGO_PKG_VERSION");

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/upkeep"),
    ("zsh", "share/zsh/site-functions/_upkeep"),
    ("fish", "share/fish/vendor_completions.d/upkeep.fish"),
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Release)?;
    let name = format!("upkeep-{VERSION}-{ARCH}-{OS}");
    lay_out(&binary, &guard::scratch()?.join(&name))?;
    let tarball = pack(&name)?;
    println!("{}", tarball.display());
    report.check("`daemon upgrade` takes the tarball, and no service is restarted", || {
        upgrade_to(&tarball, &binary)
    });
    Ok(())
}

fn lay_out(binary: &Path, root: &Path) -> Result<()> {
    let put = |file: &str, content: &[u8]| {
        let path = root.join(file);
        fs::create_dir_all(path.parent().unwrap_or(root)).and_then(|()| fs::write(path, content))
    };
    put("bin/upkeep", &[])?;
    fs::copy(binary, root.join("bin/upkeep"))?;
    // Run upkeep through `PATH`, so that the completion scripts do not contain the build folder.
    let upkeep = |args: &[&str]| {
        let mut upkeep = Command::new("upkeep");
        command::output(upkeep.env("PATH", root.join("bin")).current_dir(root).args(args))
    };
    upkeep(&["man", "--dir", "share/man/man1"])?;
    for (shell, file) in COMPLETIONS {
        let script = upkeep(&["completions", shell])?;
        ensure!(!script.contains(&*root.to_string_lossy()), "the {shell} script names {root:?}");
        put(file, script.as_bytes())?;
    }
    put("share/upkeep/upkeep.schema.json", upkeep(&["schema"])?.as_bytes())?;
    let notices = notices::collect()?;
    ensure!(notices.contains("\n==== ring"), "the notices lack the licence of a linked crate");
    put("share/doc/upkeep/THIRD-PARTY", notices.as_bytes())?;
    let docs = root.join("share/doc/upkeep");
    let mut copy = Command::new("cp");
    copy.args(["-R", "README.md", "CONTRIBUTING.md", "LICENSE-MIT", "LICENSE-APACHE", "docs"]);
    command::run(copy.arg("examples").arg(docs).current_dir(support::workspace()))
}

fn pack(name: &str) -> Result<PathBuf> {
    let (folder, file) = (support::target_folder()?.join("dist"), format!("{name}.tar.gz"));
    fs::create_dir_all(&folder)?;
    let tarball = folder.join(&file);
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(&tarball);
    command::run(tar.arg(name).current_dir(guard::scratch()?))?;
    let hash = hex::encode(Sha256::digest(fs::read(&tarball)?));
    fs::write(folder.join(format!("{file}.sha256")), format!("{hash}  {file}\n"))?;
    Ok(tarball)
}

fn upgrade_to(tarball: &Path, binary: &Path) -> Result<()> {
    let folder = guard::scratch()?;
    let (old, new) = (folder.join("upkeep"), fs::read(binary)?);
    fs::copy(binary, &old)?;
    // Appending bytes gives a binary that works the same but has a different hash.
    fs::write(&old, [&new[..], b"old"].concat())?;
    let upkeep = Upkeep::new(old.clone(), &folder)?;
    upkeep.run(&["start", "idle", "--", "sleep", "1d"])?;
    let pid = upkeep.node("idle")?.pid;

    let source = tarball.to_string_lossy();
    let record = upkeep.run(&["daemon", "upgrade", &source, "--version", VERSION, "--json"])?;
    ensure!(serde_json::from_str::<Value>(&record)?["status"] == "SUCCESS", "{record}");
    ensure!(fs::read(&old)? == new, "the binary was not replaced");
    ensure!(upkeep.node("idle")?.pid == pid, "the service was restarted");
    upkeep.run(&["down"])?;
    upkeep.run(&["daemon", "stop"])?;
    guard::wait_until_alone()
}
