//! Tests of releases that hold a Python venv. A link to `sh` stands in for Python.

use super::*;
use crate::check_programs;

fn venv() -> Archive {
    (app().file("venv/pyvenv.cfg", "home = /bin\n").symlink("venv/bin/python3", "/bin/sh"))
        .symlink("venv/bin/python", "python3")
        .file("venv/bin/activate", "VIRTUAL_ENV='/build/venv'\nexport VIRTUAL_ENV\n")
        .program("venv/bin/gunicorn", "#!/build/venv/bin/python3 -e\necho served\n")
}

fn running(program: &str) -> TestEnv {
    let mut env = TestEnv::new();
    env.request.programs = vec![program.into()];
    env
}

#[test]
fn a_venv_may_link_outside_from_a_folder_and_from_each_archive() {
    let mut env = running("venv/bin/python");
    venv().write_folder(&env.root.join("built"));
    let archives = each_format(&venv()).map(|(name, bytes)| env.write(name, bytes).into());
    for source in archives.into_iter().chain([env.root.join("built")]) {
        env.stage(source).unwrap();
        assert_eq!(shell(&env.request.into, "venv/bin/python -c 'echo ran'"), "ran\n");
        assert_eq!(check_programs(&env.request.into, &env.request.programs), Ok(()));
    }
}

#[test]
fn a_venv_allows_no_other_link_outside_and_no_write_through_its_own() {
    let mut env = TestEnv::new();
    let script = "#!/build/venv/bin/python3\n";
    Archive::new().program("bin/tool", script).write_folder(&env.root.join("outside"));
    let outside = env.root.join("outside/bin").display().to_string();
    for (archive, words) in [
        (venv().symlink("l", "/bin/sh"), "`l` is a link"),
        (venv().symlink("l", "venv/bin/python"), "`l` is a link"),
        (app().symlink("venv/l", "/bin/sh"), "leads outside"),
        (venv().symlink("venv/l", &outside).file("venv/l/x", ""), "written through it"),
    ] {
        assert_fails(env.stage_bytes("app.tar", archive.tar()), Reason::Archive, words);
    }
    let linked = venv().symlink("venv/bin/tool", &format!("{outside}/tool"));
    let linked = linked.file("other/pyvenv.cfg", "").symlink("other/bin", &outside);
    env.stage_bytes("app.tar", linked.tar()).unwrap();
    assert_eq!(shell(outside.as_ref(), "ls; cat tool"), format!("tool\n{script}"));
}

#[test]
fn scripts_and_activate_name_the_versions_own_venv() {
    let mut env = running("venv/bin/gunicorn");
    env.request.into = env.root.join("2");
    env.request.keeps_intact = true;
    let long = "#!/bin/sh\n'''exec' \"/build/venv/bin/python\" \"$0\" \"$@\"\n' '''\nbody";
    let archive = (venv().program("venv/bin/long", long))
        .program("manage.py", "#!/build/venv/bin/python\nbody")
        .program("system.py", "#!/usr/bin/python3\nbody");
    env.stage_bytes("app.tar", archive.tar()).unwrap();

    let own = env.staged("venv").display().to_string();
    assert_eq!(env.read("venv/bin/gunicorn"), format!("#!{own}/bin/python3 -e\necho served\n"));
    for name in ["venv/bin/long", "manage.py"] {
        assert_eq!(env.read(name), format!("#!{own}/bin/python\nbody"));
    }
    assert_eq!(env.read("system.py"), "#!/usr/bin/python3\nbody");
    let script = ". venv/bin/activate; echo $VIRTUAL_ENV; venv/bin/gunicorn";
    assert_eq!(shell(&env.request.into, script), format!("{own}\nserved\n"));

    env.stage(env.root.join("app.tar")).unwrap();
    assert!(!env.fetched.is_replaced);
}

#[test]
fn a_script_runs_from_a_path_that_does_not_fit_its_first_line() {
    for folder in ["it's a \"$path\"", &"long".repeat(60)] {
        let mut env = running("venv/bin/gunicorn");
        env.request.into = env.root.join(folder);
        let archive = venv().symlink("venv/bin/python3", "/bin/echo");
        let archive = archive.program("venv/bin/gunicorn", "#!/build/venv/bin/python\n");
        env.stage_bytes("app.tar", archive.tar()).unwrap();
        assert_eq!(shell(&env.request.into, "venv/bin/gunicorn a"), "venv/bin/gunicorn a\n");
    }
}

#[test]
fn an_editable_install_imports_from_the_version_or_is_refused() {
    let (mut env, packages) = (TestEnv::new(), "venv/lib/python3.11/site-packages");
    let (paths, finder) = (format!("{packages}/_a.pth"), format!("{packages}/__editable___a.py"));
    let archive = (venv().file("src/a.py", "").file(&paths, "/build/src\n"))
        .file(&finder, "MAPPING = {'a': '/build/src/a'}\n");
    env.stage_bytes("app.tar", archive.tar()).unwrap();
    let source = env.staged("src").display().to_string();
    assert_eq!(env.read(&paths), format!("{source}\n"));
    assert_eq!(env.read(&finder), format!("MAPPING = {{'a': '{source}/a'}}\n"));

    let result = env.stage_bytes("app.tar", archive.file(&paths, "/build/unpacked\n").tar());
    assert_fails(result, Reason::CannotLoad, "imports from `/build/unpacked`, outside");
}

#[test]
fn a_python_that_is_missing_or_of_another_version_is_named() {
    for program in ["venv/bin/python", "venv/bin/gunicorn"] {
        let mut env = running(program);
        let missing = venv().symlink("venv/bin/python3", "/no/such/python3");
        let words = "its venv needs `/no/such/python3`, which is missing";
        assert_fails(env.stage_bytes("app.tar", missing.tar()), Reason::CannotLoad, words);

        let newer = venv().symlink("venv/bin/python3", &env.write("python3.12", ""));
        let newer = newer.folder("venv/lib/python3.11", 0o755).tar();
        assert_fails(env.stage_bytes("app.tar", newer), Reason::CannotLoad, "is for Python 3.11");
    }
}
