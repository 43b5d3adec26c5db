//! HTTP clients that send requests continuously during an upgrade, and never retry.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::support::{TIMEOUT, eventually};

const CLIENTS: usize = 4;
/// How many responses to wait for before the action, and again after it.
const MARGIN: usize = 50;

/// Runs `action` under load. No request may fail, and each client must see exactly `versions`, in
/// order.
pub fn during(port: u16, versions: &[&str], action: impl FnOnce() -> Result<()>) -> Result<()> {
    let (is_over, answers) = (AtomicBool::new(false), AtomicUsize::new(0));
    let client = || -> Result<Duration> {
        let (mut seen, mut longest, mut is_last) = (Vec::new(), Duration::ZERO, false);
        while !is_last {
            is_last = is_over.load(Ordering::SeqCst);
            let asked = Instant::now();
            seen.push(get(port).context("a request failed")?);
            seen.dedup();
            longest = longest.max(asked.elapsed());
            answers.fetch_add(1, Ordering::SeqCst);
        }
        ensure!(seen == versions, "a client was answered by {seen:?}");
        Ok(longest)
    };
    let await_margin = || {
        let enough = answers.load(Ordering::SeqCst) + MARGIN;
        eventually(|| (answers.load(Ordering::SeqCst) >= enough).then_some(()).context("no load"))
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        let outcome = await_margin().and_then(|()| action()).and_then(|()| await_margin());
        is_over.store(true, Ordering::SeqCst);
        let waits =
            clients.into_iter().map(|client| client.join().map_err(|_| anyhow!("a panic"))?);
        let waits: Result<Vec<_>> = waits.collect();
        if let (Err(first), Err(second)) = (&outcome, &waits) {
            return Err(anyhow!("{first:#}\nand {second:#}"));
        }
        let (longest, count) = (waits?.into_iter().max(), answers.load(Ordering::SeqCst));
        println!("       {count} requests; the slowest took {:.1?}", longest.unwrap_or_default());
        outcome
    })
}

/// Returns the body of the response, which must have status 200.
fn get(port: u16) -> Result<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let parts = answer.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200 OK\r\n"));
    Ok(parts.with_context(|| format!("the answer is {answer:?}"))?.1.into())
}
