//! Waiting on file descriptors with `poll`.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::poll::Interest;

/// Returns whether each interest is ready.
pub(crate) fn poll_once(
    interests: &[Interest<'_>],
    time: Option<Timespec>,
) -> Result<Vec<bool>, Errno> {
    let awaited =
        |interest: &Interest<'_>| if interest.is_writer { PollFlags::OUT } else { PollFlags::IN };
    let mut polled: Vec<_> = interests
        .iter()
        .map(|interest| PollFd::from_borrowed_fd(interest.handle, awaited(interest)))
        .collect();
    poll(&mut polled, time.as_ref())?;
    Ok(polled.iter().map(|handle| !handle.revents().is_empty()).collect())
}
