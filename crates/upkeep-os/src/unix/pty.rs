//! Pseudo-terminals, for services with `tty = true`.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{self, Winsize};

const INITIAL_SIZE: Winsize = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };

/// The two ends of a new terminal of 80 columns and 24 rows.
#[derive(Debug)]
pub struct Pty {
    /// The end where the program's output is read and its input is written. It is non-blocking.
    pub master: OwnedFd,
    /// The end that the program gets as its stdio.
    pub slave: OwnedFd,
}

impl Pty {
    /// Creates a terminal, without making it this process's controlling terminal.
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
