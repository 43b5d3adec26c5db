//! A TCP proxy on loopback whose connections a test can cut.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

pub struct Line {
    pub port: u16,
    dials: Arc<AtomicUsize>,
    ends: mpsc::Receiver<TcpStream>,
}

impl Line {
    pub fn to(target: u16) -> io::Result<Self> {
        let (listener, (opened, ends)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
        let line = Self { port: listener.local_addr()?.port(), dials: Arc::default(), ends };
        let dials = line.dials.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                dials.fetch_add(1, Ordering::Relaxed);
                // If the target refuses, the incoming connection is closed.
                let _ = TcpStream::connect(("127.0.0.1", target)).and_then(|far| {
                    drop(opened.send(near.try_clone()?));
                    pump(near.try_clone()?, far.try_clone()?);
                    pump(far, near);
                    Ok(())
                });
            }
        });
        Ok(line)
    }

    /// The number of connections accepted so far.
    pub fn dials(&self) -> usize {
        self.dials.load(Ordering::Relaxed)
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.ends.try_iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}
