//! A database that is some way off: a TCP proxy that holds back what clients send.
//!
//! It has threads, as Tokio's timers are no finer than a millisecond.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

/// Returns the proxy's port. It lasts as long as the process.
pub fn start(target: u16, round_trip: Duration) -> io::Result<u16> {
    let listener = TcpListener::bind(("127.0.0.1", 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, server) =
                (listener.accept()?.0, TcpStream::connect(("127.0.0.1", target))?);
            let (to_client, from_server) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || forward(client, server, round_trip));
            thread::spawn(move || forward(from_server, to_client, Duration::ZERO));
        }
    });
    Ok(port)
}

/// An error only means that one end has gone, which the other learns as its socket closes.
fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 1 << 20];
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        thread::sleep(delay);
        to.write_all(&buffer[..bytes])?;
    }
    to.shutdown(Shutdown::Both)
}
