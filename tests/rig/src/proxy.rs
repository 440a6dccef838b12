use std::io;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

/// A TCP proxy between two loopback ports, whose connections can be cut or made to fall silent.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    control: watch::Sender<Control>,
    task: AbortHandle,
}

#[derive(Clone, Copy, Debug)]
struct Control {
    target: u16,
    rate: Option<u32>,
    cuts: u64,
    silencings: u64,
    silent: bool,
    silent_port: Option<u16>,
}

impl Proxy {
    /// Starts forwarding to this port.
    pub async fn start(target: u16) -> Result<Self> {
        Self::launch(target, None).await
    }

    /// The same, with a limit on the bytes a second that each connection carries to the server.
    pub async fn throttled(target: u16, rate: u32) -> Result<Self> {
        Self::launch(target, Some(rate)).await
    }

    async fn launch(target: u16, rate: Option<u32>) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
        let port = listener.local_addr()?.port();
        let (control, orders) = watch::channel(Control {
            target,
            rate,
            cuts: 0,
            silencings: 0,
            silent: false,
            silent_port: None,
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(forward(client, orders.clone()));
            }
        });
        Ok(Self { port, control, task: task.abort_handle() })
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes every open connection, silent ones too.
    pub fn cut(&self) {
        self.control.send_modify(|control| control.cuts += 1);
    }

    /// From now on nothing passes, in open connections or new ones, and neither end is told.
    pub fn black_hole(&self) {
        self.control.send_modify(|control| {
            control.silencings += 1;
            control.silent = true;
        });
    }

    /// Silences one open connection: the one that the server sees as coming from this port.
    pub fn black_hole_one(&self, port: u16) {
        self.control.send_modify(|control| control.silent_port = Some(port));
    }

    /// Lets new connections through again. Those that fell silent stay so.
    pub fn heal(&self) {
        self.control.send_modify(|control| control.silent = false);
    }

    /// Sends new connections to another port, as a failover does. Open ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.control.send_modify(|control| control.target = target);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// An error only means that one end has gone, which the other learns as its socket closes.
async fn forward(mut client: TcpStream, mut orders: watch::Receiver<Control>) -> io::Result<()> {
    let born = *orders.borrow();
    let mut server = None;
    if !born.silent {
        let server = server.insert(TcpStream::connect(("127.0.0.1", born.target)).await?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let port = Some(server.local_addr()?.port());
        let is_over = |now: &Control| {
            (now.cuts, now.silencings) != (born.cuts, born.silencings) || now.silent_port == port
        };
        tokio::select! {
            copied = carry(&mut client, server, born.rate) => return copied,
            _ = orders.wait_for(is_over) => {}
        }
    }
    orders.wait_for(|now| now.cuts != born.cuts).await.map(drop).map_err(io::Error::other)
}

async fn carry(
    client: &mut TcpStream,
    server: &mut TcpStream,
    rate: Option<u32>,
) -> io::Result<()> {
    let Some(rate) = rate else { return copy_bidirectional(client, server).await.map(drop) };
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let slowly = async {
        let mut buffer = vec![0; 64 << 10];
        while let bytes @ 1.. = from_client.read(&mut buffer).await? {
            tokio::time::sleep(Duration::from_secs_f64(bytes as f64 / f64::from(rate))).await;
            to_server.write_all(&buffer[..bytes]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = slowly => ended,
        ended = copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}
