//! Turns signals into a handle to wait on, so that a command can finish its output before it exits.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use signal_hook::SigId;
use signal_hook::flag::register_conditional_default;
use signal_hook::low_level::{emulate_default_handler, pipe, unregister};

use crate::poll::{self, Interest};
use crate::signal::Signal;

#[derive(Debug, thiserror::Error)]
#[error("cannot handle signals: {0}")]
pub struct InterruptError(io::Error);

/// Becomes readable when a caught signal arrives. Caught signals no longer end the process.
pub struct Interrupt(UnixStream, Vec<SigId>);

impl Interrupt {
    pub fn catch() -> Result<Self, InterruptError> {
        Self::on([Signal::INT, Signal::TERM])
    }

    pub fn on(signals: impl IntoIterator<Item = Signal>) -> Result<Self, InterruptError> {
        let catch = || -> io::Result<Self> {
            let (reader, writer) = UnixStream::pair()?;
            reader.set_nonblocking(true)?;
            let mut interrupt = Self(reader, Vec::new());
            for signal in signals {
                interrupt.1.push(pipe::register(signal.number(), writer.try_clone()?)?);
            }
            Ok(interrupt)
        };
        catch().map_err(InterruptError)
    }

    /// On the first signal, calls `cleanup` and then ends the process as Ctrl-C would.
    pub fn exit_after(self, cleanup: impl FnOnce() + Send + 'static) {
        let spawned = std::thread::Builder::new().spawn(move || {
            let _ = poll::wait([((), Interest::read(&self))], None);
            cleanup();
            let _ = emulate_default_handler(Signal::INT.number());
        });
        if spawned.is_err() {
            // If no thread can be started, the signals end the process without the cleanup.
            for signal in [Signal::INT, Signal::TERM] {
                let _ = register_conditional_default(signal.number(), Arc::new(true.into()));
            }
        }
    }

    /// Whether a signal has arrived since the last call.
    pub fn take(&self) -> bool {
        matches!((&self.0).read(&mut [0; 64]), Ok(1..))
    }
}

/// Closes the descriptors that the handlers write to. The signals stay caught.
impl Drop for Interrupt {
    fn drop(&mut self) {
        self.1.drain(..).for_each(|handler| _ = unregister(handler));
    }
}

crate::delegate_handle!(Interrupt, 0);
