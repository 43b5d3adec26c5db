//! Pseudo-terminals, and passing one's own terminal through to one.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{self, Winsize};

const INITIAL_SIZE: Winsize = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };

/// The two ends of a new terminal of 80 by 24.
#[derive(Debug)]
pub struct Pty {
    /// Where its output is read and its keys are typed. It never blocks.
    pub master: OwnedFd,
    /// What a program has as its stdio.
    pub slave: OwnedFd,
}

impl Pty {
    /// Makes one, which does not become our own terminal.
    pub fn open() -> io::Result<Self> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let program = rustix::fs::open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        termios::tcsetwinsize(&program, INITIAL_SIZE)?;
        crate::pipe::set_nonblocking(&master)?;
        Ok(Self { master, slave: program })
    }
}
