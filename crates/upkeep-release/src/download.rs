//! Downloads a release's source over HTTP. Transient failures are retried with backoff, and an
//! interrupted transfer resumes with a `Range` request.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use upkeep_core::duration;
use upkeep_http::{
    Body, Error, Url,
    http::{
        HeaderMap, HeaderValue, Response, StatusCode,
        header::{CONTENT_RANGE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE},
    },
};

use crate::{
    Context, Fault, Progress, Reason,
    failure::{Because, Trying},
    limits::ensure_room,
};

const REPORT_EVERY: Duration = Duration::from_millis(250);

/// The longest `Retry-After` to honour. The upgrade holds its release's lock while it waits.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

/// Downloads `url` to a new file at `path`.
pub fn to_file(url: &Url, path: &Path, context: &mut Context<'_>) -> Result<File, Fault> {
    let file = File::create_new(path).trying("create", path)?;
    let mut transfer = Transfer { url, path, file, done: 0, best: 0, version: None };
    persist(url, context, |context| transfer.attempt(context))?;
    Ok(transfer.file)
}

/// Fetches the start of a text file, or returns `None` if the server does not have the file.
pub fn if_there(url: &Url, most: u64, context: &mut Context<'_>) -> Result<Option<Vec<u8>>, Fault> {
    persist(url, context, |context| {
        let answer = match ask(url, &HeaderMap::new(), context)? {
            // Object stores answer 403 or 400 for a missing file, or for a query that was signed
            // for a different file.
            answer if answer.status().is_client_error() => return Ok(None),
            answer => accept(url, answer)?,
        };
        let mut bytes = Vec::new();
        answer.into_body().into_reader().take(most).read_to_end(&mut bytes).map_err(broken)?;
        // Some sites answer every path with an HTML page.
        Ok(Some(bytes).filter(|bytes| !bytes.trim_ascii_start().starts_with(b"<")))
    })
}

enum Setback {
    /// Worth retrying.
    Passing {
        reason: Reason,
        cause: String,
        got_further: bool,
        /// The server's `Retry-After`, or zero.
        wait: Duration,
    },
    Lasting(Fault),
}

impl Setback {
    fn passing(reason: Reason, cause: impl ToString) -> Self {
        Self::Passing { reason, cause: cause.to_string(), got_further: false, wait: Duration::ZERO }
    }

    fn lasting(reason: Reason, url: &Url, cause: impl ToString) -> Self {
        Self::Lasting(reason.because(format!("cannot download {url}: {}", cause.to_string())))
    }
}

impl From<Fault> for Setback {
    fn from(failure: Fault) -> Self {
        Self::Lasting(failure)
    }
}

/// Repeats `attempt` until it succeeds, fails permanently, or fails too many times in a row without
/// making progress.
fn persist<T>(
    url: &Url,
    context: &mut Context<'_>,
    mut attempt: impl FnMut(&mut Context<'_>) -> Result<T, Setback>,
) -> Result<T, Fault> {
    let (mut made, mut in_a_row) = (0, 0);
    loop {
        let (reason, cause, got_further, wait) = match attempt(context) {
            Ok(done) => return Ok(done),
            Err(Setback::Lasting(failure)) => return Err(failure),
            Err(Setback::Passing { reason, cause, got_further, wait }) => {
                (reason, cause, got_further, wait)
            }
        };
        made += 1;
        in_a_row = if got_further { 1 } else { in_a_row + 1 };
        if in_a_row >= context.limits.attempts {
            let detail = format!("cannot download {url} in {made} attempts: {cause}");
            return Err(reason.because(detail));
        }
        (context.progress)(Progress::Retrying { attempt: made + 1, cause });
        thread::sleep(wait.max(context.limits.pause * (1 << (in_a_row - 1))));
    }
}

/// Sends one GET request. A status that means "try again later" becomes an error.
fn ask(url: &Url, headers: &HeaderMap, context: &Context<'_>) -> Result<Response<Body>, Setback> {
    let answer = upkeep_http::get(url, headers, context.limits.stall, context.variable);
    let answer = answer.map_err(|error| match error {
        Error::Host | Error::Connection(_) | Error::Proxy | Error::Tls => {
            Setback::passing(Reason::Unreachable, error)
        }
        Error::Protocol => Setback::passing(Reason::Download, error),
        Error::Request | Error::Redirect(_) => Setback::lasting(Reason::Download, url, error),
        Error::ProxyVariable(_) | Error::NoRoots | Error::Certificate(_) => {
            Setback::lasting(Reason::Unreachable, url, error)
        }
    })?;
    match answer.status().as_u16() {
        408 | 429 | 500.. => Err(try_later(url, &answer)),
        _ => Ok(answer),
    }
}

fn try_later(url: &Url, answer: &Response<Body>) -> Setback {
    let Some(wait) = upkeep_http::retry_after(answer.headers()) else {
        return Setback::passing(Reason::Download, answered(answer));
    };
    let cause = format!("{}, and asks for a wait of {}", answered(answer), duration::format(wait));
    if wait > MAX_RETRY_AFTER {
        return Setback::lasting(Reason::Download, url, cause);
    }
    Setback::Passing { reason: Reason::Download, cause, got_further: false, wait }
}

fn accept(url: &Url, answer: Response<Body>) -> Result<Response<Body>, Setback> {
    match answer.status() {
        StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION => Ok(answer),
        _ => Err(Setback::lasting(Reason::Download, url, answered(&answer))),
    }
}

fn answered(answer: &Response<Body>) -> String {
    format!("the server answered {}", answer.status())
}

fn broken(error: io::Error) -> Setback {
    let cause = match Error::from(error) {
        Error::Connection(io::ErrorKind::TimedOut) => "the server stopped sending".into(),
        Error::Connection(io::ErrorKind::UnexpectedEof) => "the connection closed early".into(),
        other => other.to_string(),
    };
    Setback::passing(Reason::Download, cause)
}

/// The state of a download that is carried from one attempt to the next.
struct Transfer<'a> {
    url: &'a Url,
    path: &'a Path,
    file: File,
    done: u64,
    /// The most bytes that any attempt has reached. Passing this mark counts as progress.
    best: u64,
    /// The `ETag` or `Last-Modified` of the bytes so far. Sending it in `If-Range` prevents joining
    /// parts of two versions of the file.
    version: Option<HeaderValue>,
}

impl Transfer<'_> {
    fn attempt(&mut self, context: &mut Context<'_>) -> Result<(), Setback> {
        let (body, total) = self.request(context)?;
        let mut result = self.receive(body, total, context);
        if let Err(Setback::Passing { got_further, .. }) = &mut result {
            *got_further = self.done > self.best;
        }
        self.best = self.best.max(self.done);
        result
    }

    /// Requests the missing bytes, or the whole file if the server cannot resume. Returns the body
    /// that continues at `self.done`, and the file's total length if known.
    fn request(&mut self, context: &Context<'_>) -> Result<(Body, Option<u64>), Setback> {
        let mut headers = HeaderMap::new();
        let range = HeaderValue::try_from(format!("bytes={}-", self.done)).ok();
        if let (1.., Some(version), Some(range)) = (self.done, &self.version, range) {
            headers.extend([(RANGE, range), (IF_RANGE, version.clone())]);
        }
        let answer = ask(self.url, &headers, context)?;
        if !headers.is_empty() && matches!(answer.status().as_u16(), 206 | 416) {
            let range = answer.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
            let rest = range.and_then(|text| text.strip_prefix(&format!("bytes {}-", self.done)));
            let total = rest.and_then(|text| text.split_once('/')?.1.parse().ok());
            if total.is_some() && version(answer.headers()) == self.version {
                return Ok((answer.into_body(), total));
            }
            self.version = None;
            return self.request(context);
        }
        let answer = accept(self.url, answer)?;
        (self.done, self.version) = (0, version(answer.headers()));
        self.file.set_len(0).trying("write", self.path)?;
        let total = answer.body().content_length();
        Ok((answer.into_body(), total))
    }

    fn receive(
        &mut self,
        body: Body,
        total: Option<u64>,
        context: &mut Context<'_>,
    ) -> Result<(), Setback> {
        let (mut body, mut buffer) = (body.into_reader(), vec![0; 1 << 16]);
        self.admit(total.unwrap_or_default(), context)?;
        let mut reported = Instant::now();
        (context.progress)(Progress::Fetching { done: self.done, total });
        while let count @ 1.. = body.read(&mut buffer).map_err(broken)? {
            self.admit(self.done + count as u64, context)?;
            self.file.write_all_at(&buffer[..count], self.done).trying("write", self.path)?;
            self.done += count as u64;
            if reported.elapsed() >= REPORT_EVERY {
                reported = Instant::now();
                (context.progress)(Progress::Fetching { done: self.done, total });
            }
        }
        if total.is_some_and(|total| self.done < total) {
            return Err(Setback::passing(Reason::Download, "the server sent only a part"));
        }
        (context.progress)(Progress::Fetching { done: self.done, total: Some(self.done) });
        Ok(())
    }

    /// Fails if a file of `length` bytes is over the limit or would not fit on the disk.
    fn admit(&self, length: u64, context: &Context<'_>) -> Result<(), Setback> {
        let limit = context.limits.download;
        if length > limit {
            let cause = format!("it is larger than the limit of {}", ByteSize(limit));
            return Err(Setback::lasting(Reason::Download, self.url, cause));
        }
        Ok(ensure_room(self.path, length.saturating_sub(self.done))?)
    }
}

/// The value for `If-Range`. A weak `ETag` does not promise identical bytes, so it cannot be used.
fn version(headers: &HeaderMap) -> Option<HeaderValue> {
    match headers.get(ETAG) {
        Some(tag) => Some(tag.clone()).filter(|tag| !tag.as_bytes().starts_with(b"W/")),
        None => headers.get(LAST_MODIFIED).cloned(),
    }
}
