//! Sleeping on descriptors.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::poll::Interest;

/// Says of each interest whether it is ready.
pub(crate) fn poll_once(
    interests: &[Interest<'_>],
    time: Option<Timespec>,
) -> Result<Vec<bool>, Errno> {
    let awaited = |it: &Interest<'_>| if it.is_writer { PollFlags::OUT } else { PollFlags::IN };
    let mut polled: Vec<_> =
        interests.iter().map(|it| PollFd::from_borrowed_fd(it.handle, awaited(it))).collect();
    poll(&mut polled, time.as_ref())?;
    Ok(polled.iter().map(|handle| !handle.revents().is_empty()).collect())
}
