//! The text of the units, and the detection of units that have changed.

use std::env;

use super::*;

const ODD: &str = r#"/a b/100%/$HOME/"q'/back\slash/R&D/<x>"#;

fn installation(manager: Manager, scope: Scope, path: &str) -> Installation {
    Installation {
        manager,
        scope,
        user: UnitText::new("ann").unwrap(),
        uid: 1000,
        home: UnitText::new(format!("{path}/home")).unwrap(),
        primary: false,
        program: UnitText::new(format!("{path}/upkeep")).unwrap(),
        idle_exit: None,
    }
}

fn user() -> Scope {
    Scope::User { folder: "/units".into() }
}

#[track_caller]
fn assert_has_lines(unit: &Unit, lines: &[&str]) {
    for line in lines {
        assert!(
            unit.text.lines().any(|found| found.trim() == *line),
            "no {line} in:\n{}",
            unit.text
        );
    }
}

#[test]
fn systemd_restarts_a_dead_or_hung_daemon_and_spares_its_services() {
    let install = installation(Manager::Systemd, user(), "/my bin/5%");
    let [daemon, shutdown_unit] = &install.units()[..] else { panic!("{:?}", install.units()) };
    assert_has_lines(daemon, &["KillMode=process", "OOMPolicy=continue", "TasksMax=infinity"]);
    assert_has_lines(daemon, &["Restart=on-failure", "WatchdogSec=30", "WantedBy=default.target"]);
    assert_has_lines(daemon, &[&format!("Wants={}-services.service", install.name())]);
    let after = format!("After={}.service", install.name());
    assert_has_lines(shutdown_unit, &[&after, r#"ExecStop="/my bin/5%%/upkeep" daemon halt"#]);
}

#[test]
fn systemd_reads_odd_paths_as_text() {
    let units = installation(Manager::Systemd, Scope::System, ODD).units();
    assert_has_lines(
        &units[0],
        &[
            r#"ExecStart=/bin/sh -c "exec \"$$0\" \"$$@\"" "/a b/100%%/$$HOME/\"q'/back\\slash/R&D/<x>/upkeep" daemon run --manager systemd"#,
            r#"Environment="UPKEEP_HOME=/a b/100%%/$HOME/\"q'/back\\slash/R&D/<x>/home""#,
            "User=1000",
        ],
    );
    assert_has_lines(
        &units[2],
        &[r#"PathChanged=/a b/100%%/$HOME/"q'/back\slash/R&D/<x>/home/wake"#],
    );
}

#[test]
fn launchd_reads_odd_paths_as_text_and_spares_services() {
    let units = installation(Manager::Launchd, user(), ODD).units();
    let program = r#"<string>/a b/100%/$HOME/"q'/back\slash/R&amp;D/&lt;x&gt;/upkeep</string>"#;
    for unit in &units {
        assert!(unit.text.contains(program), "{}", unit.text);
        assert!(unit.text.contains("<key>AbandonProcessGroup</key>\n  <true/>"), "{}", unit.text);
    }
    assert_has_lines(&units[0], &["<dict><key>SuccessfulExit</key><false/></dict>"]);
}

#[test]
fn each_home_has_units_of_its_own() {
    let [one, two] = ["/one", "/two"].map(|path| installation(Manager::Systemd, user(), path));
    assert!(one.units().iter().all(|unit| two.units().iter().all(|other| other.path != unit.path)));
    assert_eq!(
        Installation { primary: true, ..one }.units()[0].path,
        Path::new("/units/upkeep.service")
    );
}

#[test]
fn a_line_break_cannot_reach_a_unit() {
    assert!(UnitText::new("/a\nExecStart=/b").is_err());
    assert!(serde_json::from_str::<UnitText>(r#""/a\nb""#).is_err());
}

#[test]
fn a_unit_or_a_binary_that_has_changed_is_a_fault() {
    let (folder, this) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
    let gone =
        installation(Manager::Systemd, Scope::User { folder: folder.path().into() }, "/gone");
    let install = Installation { program: UnitText::new(&this).unwrap(), ..gone.clone() };
    install.units().iter().for_each(|unit| fs::write(&unit.path, &unit.text).unwrap());
    assert_eq!(install.problems_in_files(&this), []);
    assert_eq!(
        install.problems_in_files("/bin/sh".as_ref()),
        [InstallProblem::OtherProgram { path: this.clone() }]
    );

    let [daemon, shutdown_unit] = [0, 1].map(|place| install.units().swap_remove(place).path);
    fs::remove_file(&shutdown_unit).unwrap();
    let problems = [
        InstallProblem::UnitDiffers { path: daemon },
        InstallProblem::UnitMissing { path: shutdown_unit },
        InstallProblem::ProgramMissing { path: "/gone/upkeep".into() },
    ];
    assert_eq!(gone.problems_in_files(&this), problems);
}
