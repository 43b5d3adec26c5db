//! Tests of the check that a release's programs can start.

use super::*;
use crate::check_programs;

fn stage_program(content: impl AsRef<[u8]>) -> Result<()> {
    TestEnv::new().stage_bytes("app.tar", Archive::new().program("api", content).tar())
}

#[test]
fn a_program_must_be_in_the_release_and_executable() {
    let mut env = TestEnv::new();
    let elsewhere = Archive::new().program("bin/api", SCRIPT).file("README", "").tar();
    let words = "has no program `./api`, only `bin/api`";
    assert_fails(env.stage_bytes("app.tar", elsewhere), Reason::MissingProgram, words);
    let plain = Archive::new().file("api", SCRIPT).tar();
    assert_fails(env.stage_bytes("app.tar", plain), Reason::CannotLoad, "chmod +x");
}

#[test]
fn a_kept_version_is_checked_again() {
    let mut env = TestEnv::new();
    env.stage_bytes("app.tar", app().tar()).unwrap();
    let check = || check_programs(&env.request.into, &env.request.programs);
    assert_eq!(check(), Ok(()));
    fs::write(env.staged("api"), "").unwrap();
    assert_fails(check(), Reason::CannotLoad, "neither a binary nor a script");
    fs::remove_dir_all(&env.request.into).unwrap();
    assert_fails(check(), Reason::MissingProgram, "./api");
}

#[test]
fn a_script_needs_its_interpreter() {
    for (script, words) in [
        ("#!/no/such/python\n", "`/no/such/python` is missing"),
        ("#! /usr/bin/env -S no-such-node --flag\n", "`no-such-node` is not on the PATH"),
        ("#!/bin/sh\r\n", "carriage return"),
        ("#!\n", "names no interpreter"),
        ("MZ", "built for Windows"),
    ] {
        assert_fails(stage_program(script), Reason::CannotLoad, words);
    }
    stage_program("#!/usr/bin/env sh\n").unwrap();
}

/// These tests use modified copies of the system's `sh`.
#[cfg(target_os = "linux")]
mod binaries {
    use super::*;

    fn sh() -> Vec<u8> {
        fs::read("/bin/sh").unwrap()
    }

    fn sh_with(old: &str, new: &str) -> Vec<u8> {
        let mut bytes = sh();
        let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).expect(old);
        bytes[at..at + new.len()].copy_from_slice(new.as_bytes());
        bytes
    }

    #[test]
    fn one_for_this_machine_passes() {
        stage_program(sh()).unwrap();
    }

    #[test]
    fn one_for_another_machine_cannot_load() {
        let mut foreign = sh();
        foreign[18..20].copy_from_slice(&elf::abi::EM_SPARCV9.to_ne_bytes());
        assert_fails(stage_program(foreign), Reason::CannotLoad, "built for sparc64, and this");
        assert_fails(stage_program(b"\xcf\xfa\xed\xfe"), Reason::CannotLoad, "built for macOS");
        assert_fails(stage_program(sh_with("/ld-", "/no-")), Reason::CannotLoad, "its loader `/");
    }

    #[test]
    fn one_that_is_cut_short_cannot_load() {
        for length in [5, 20, 100, sh().len() / 2] {
            assert_fails(stage_program(&sh()[..length]), Reason::CannotLoad, "cut short");
        }
    }

    #[cfg(target_env = "gnu")]
    #[test]
    fn a_library_must_be_on_the_machine_or_in_the_release_and_new_enough() {
        let too_new = sh_with("GLIBC_2.", "GLIBC_9.");
        assert_fails(stage_program(too_new), Reason::CannotLoad, "version `GLIBC_9.");

        let needy = sh_with("libc.so.6", "libq.so.6");
        assert_fails(stage_program(&needy), Reason::CannotLoad, "needs the library libq.so.6");
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.split_whitespace().find(|path| path.ends_with("/libc.so.6")).unwrap();
        let bundled = Archive::new().program("api", needy);
        let bundled = bundled.file("vendor/libq.so.6", fs::read(libc).unwrap());
        TestEnv::new().stage_bytes("app.tar", bundled.tar()).unwrap();
    }
}
