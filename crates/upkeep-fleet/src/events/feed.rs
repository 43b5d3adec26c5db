//! Reads the stream of events, a page at a time, and returns each event once. The *bookmark* is
//! the record of what has been read.

use std::time::Duration;

use upkeep_core::Timestamp;
use upkeep_fleet_model::events::{
    Batch, BatchHeader, Bookmark, JournalId, Source, StreamExtent, Trimmed, Unread,
};

use crate::nats::{NatsError, Stored, StreamKind, name_in};
use crate::operator::Fleet;
use crate::{Error, ErrorExt};

/// How long a replica is given to get the messages that the leader has.
const REPLICA_DELAY: Duration = Duration::from_millis(5);

#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Trimmed(#[from] Trimmed),
}

/// What one batch added to one journal.
#[derive(Debug)]
pub struct NewEvents {
    pub source: Source,
    pub journal: JournalId,
    pub unread: Unread,
}

#[derive(Debug)]
pub struct EventFeed {
    pub bookmark: Bookmark,
    /// Whether the feed is to start at the oldest event, and so has missed none that is dropped.
    is_at_oldest: bool,
    /// The stream's last sequence when this round of reading began. Hosts keep writing meanwhile.
    round_end: Option<u64>,
    /// The time of the last read, by the clock of NATS.
    pub(super) now: Timestamp,
}

impl EventFeed {
    /// Starts at the oldest event that NATS has and `bookmark` has not seen.
    pub(super) fn from_oldest(bookmark: Bookmark) -> Self {
        Self { is_at_oldest: true, ..Self::after(bookmark) }
    }

    /// Starts just after `bookmark`. Reading fails if NATS has dropped what came next.
    pub(super) fn after(bookmark: Bookmark) -> Self {
        Self { bookmark, is_at_oldest: false, round_end: None, now: Timestamp::default() }
    }

    /// The next few batches. `None` ends a round: all that NATS had at its first call has been
    /// read. The call after that begins another round.
    pub async fn next_page(&mut self, fleet: &Fleet) -> Result<Option<Vec<NewEvents>>, FeedError> {
        let messages = self.next_messages(fleet).await.inspect_err(|_| self.round_end = None)?;
        let Some(messages) = messages else { return Ok(None) };
        let read = |message: Stored| self.read(&message, message.decode().ok());
        Ok(Some(messages.into_iter().filter_map(read).collect()))
    }

    /// Marks as read the stream's messages up to `last_sequence`, or to its end if that is sooner.
    pub(super) async fn skip(
        &mut self,
        fleet: &Fleet,
        last_sequence: u64,
    ) -> Result<(), FeedError> {
        while let Some(messages) = self.next_messages(fleet).await? {
            for message in messages {
                if message.sequence > last_sequence {
                    self.round_end = None;
                    return Ok(());
                }
                let header = message.decode::<BatchHeader>().ok();
                self.read(&message, header.map(|it| Batch { span: it.span, entries: Vec::new() }));
            }
        }
        Ok(())
    }

    /// Passes over a message that is no batch. The journal's next batch then reveals the gap.
    fn read(&mut self, message: &Stored, batch: Option<Batch>) -> Option<NewEvents> {
        self.is_at_oldest = false;
        self.bookmark.pass(message.sequence, message.at);
        let (source, batch) = (source_of(&message.subject)?, batch?);
        let journal = batch.span.journal;
        let unread = self.bookmark.read(&source, batch, message.at);
        Some(NewEvents { source, journal, unread })
    }

    /// The messages that follow the bookmark, or `None` at the end of the round.
    async fn next_messages(&mut self, fleet: &Fleet) -> Result<Option<Vec<Stored>>, FeedError> {
        let stream = fleet.connection.stream(StreamKind::Events);
        let filter = fleet.connection.subjects.all(StreamKind::Events);
        loop {
            let place = self.bookmark.place().clone();
            if self.round_end.take_if(|end| place.sequence >= *end).is_some() {
                return Ok(None);
            }
            // The page starts one message early, to show that the stream still has what was read.
            let page = stream.page(&filter, place.sequence.saturating_sub(1)).await;
            // This is asked after the page, to be sure which stream the page came from. It also
            // makes the stream again, if the page failed because the stream was lost.
            let info = fleet.stream_info(StreamKind::Events).await?;
            let mut page = page?;
            self.now = info.now;
            // A message that was dropped since the page was read has not been missed.
            let first_read = page.first().map_or(u64::MAX, |message| message.sequence);
            let previous = page.first().filter(|message| message.sequence == place.sequence);
            let aligned = self.bookmark.align_with(StreamExtent {
                stream: &info.id,
                first_sequence: info.first_sequence.min(first_read),
                last_sequence: info.last_sequence,
                previous_stored_at: previous.map(|message| message.at),
            });
            if !self.is_at_oldest {
                aligned?;
            }
            let has_started_again =
                place.stream != info.id || self.bookmark.place().sequence < place.sequence;
            if has_started_again {
                self.round_end = None;
                continue;
            }
            page.retain(|it| place.sequence < it.sequence && it.sequence <= info.last_sequence);
            let is_behind = place.sequence < *self.round_end.get_or_insert(info.last_sequence);
            if !page.is_empty() {
                return Ok(Some(page));
            }
            if is_behind {
                // Either the replica that answered lags, or the last messages have been deleted.
                let last = stream.last_from_leader(&filter).await?;
                if last.is_none_or(|last| last.sequence <= place.sequence) {
                    self.round_end = None;
                    return Ok(None);
                }
                tokio::time::sleep(REPLICA_DELAY).await;
            }
        }
    }
}

fn source_of(subject: &str) -> Option<Source> {
    Some(Source {
        host: name_in(subject, 0)?.parse().ok()?,
        home: name_in(subject, 1)?,
        run: name_in(subject, 2)?.parse().ok()?,
    })
}

impl From<FeedError> for Error {
    fn from(error: FeedError) -> Self {
        match error {
            FeedError::Nats(error) => error.into(),
            FeedError::Trimmed(cause) => {
                Self::refused(format!("the cursor cannot be used: {cause}"))
                    .with_help("leave it out to start at the oldest event, or use `--cursor now`")
            }
        }
    }
}
