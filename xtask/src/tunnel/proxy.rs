//! A TCP proxy on loopback whose connections a test can cut.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, thread};

pub struct Proxy {
    pub port: u16,
    connections: Arc<AtomicUsize>,
    ends: mpsc::Receiver<TcpStream>,
}

impl Proxy {
    pub fn to(target: u16) -> io::Result<Self> {
        let (listener, (opened, ends)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
        let line = Self { port: listener.local_addr()?.port(), connections: Arc::default(), ends };
        let connections = line.connections.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::Relaxed);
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
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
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
