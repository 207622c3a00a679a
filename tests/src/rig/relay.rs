//! A loopback TCP relay that plays a slow or broken network.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

const CHUNK_BYTES: usize = 64 << 10;
/// Chunks on their way in one direction: more than a 50 ms, 100 Mbit/s link holds, even in small packets.
const CHUNKS_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Up,
    /// Connections stay open and new ones are accepted, but nothing passes, not even a close, until it is up again.
    BlackHole,
    /// Only what the server sends passes, until it is up again.
    OneWay,
    /// Open connections are cut, and new ones are closed at once.
    Down,
}

/// Dropping it cuts its connections.
pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, Default)]
struct Shape {
    one_way: Duration,
    bits_per_second: Option<u64>,
}

struct Shared {
    link: watch::Sender<Link>,
    shape: Mutex<Shape>,
    /// Ends the connections that are open now.
    open: Mutex<CancellationToken>,
    bytes_until_cut: Mutex<Option<u64>>,
    cuts: AtomicU64,
    to_server: Direction,
    to_client: Direction,
}

/// All connections share each direction's capacity.
#[derive(Default)]
struct Direction {
    bytes: AtomicU64,
    busy_until: Mutex<Option<Instant>>,
}

impl Relay {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("its address");
        let shared = Arc::new(Shared {
            link: watch::Sender::new(Link::Up),
            shape: Mutex::default(),
            open: Mutex::default(),
            bytes_until_cut: Mutex::default(),
            cuts: 0.into(),
            to_server: Direction::default(),
            to_client: Direction::default(),
        });
        let accepting =
            AbortOnDropHandle::new(tokio::spawn(accept(listener, server, shared.clone())));
        Self {
            address,
            shared,
            _accepting: accepting,
        }
    }

    pub fn set(&self, link: Link) {
        self.shared.link.send_replace(link);
        if link == Link::Down {
            self.cut();
        }
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        self.shared.cut();
    }

    /// Cuts once, when this many more bytes have passed in both directions together.
    pub fn cut_after(&self, bytes: u64) {
        *self.shared.bytes_until_cut.lock() = Some(bytes);
    }

    /// How many cuts there have been.
    pub fn cuts(&self) -> u64 {
        self.shared.cuts.load(Relaxed)
    }

    /// Adds a round-trip time, and optionally limits each direction's rate.
    pub fn delay(&self, round_trip: Duration, bits_per_second: Option<u64>) {
        *self.shared.shape.lock() = Shape {
            one_way: round_trip / 2,
            bits_per_second,
        };
    }

    pub fn bytes_to_server(&self) -> u64 {
        self.shared.to_server.bytes.load(Relaxed)
    }

    pub fn bytes_to_client(&self) -> u64 {
        self.shared.to_client.bytes.load(Relaxed)
    }
}

async fn accept(listener: TcpListener, server: SocketAddr, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let (shared, open) = (shared.clone(), shared.open.lock().clone());
        if *shared.link.borrow() != Link::Down {
            connections
                .spawn(async move { open.run_until_cancelled(shared.carry(client, server)).await });
        }
        while connections.try_join_next().is_some() {}
    }
}

impl Shared {
    fn cut(&self) {
        std::mem::take(&mut *self.open.lock()).cancel();
        self.cuts.fetch_add(1, Relaxed);
    }

    async fn carry(&self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let up = self.pump(from_client, to_server, &self.to_server);
        tokio::try_join!(up, self.pump(from_server, to_client, &self.to_client)).map(drop)
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        direction: &Direction,
    ) -> io::Result<()> {
        let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut buffer = BytesMut::new();
            loop {
                buffer.reserve(CHUNK_BYTES);
                // An empty chunk carries the close, which is delayed and black-holed like any other packet.
                let length = from.read_buf(&mut buffer).await.unwrap_or(0);
                let due = direction.arrival(length, *self.shape.lock());
                if sender.send((due, buffer.split())).await.is_err() || length == 0 {
                    return Ok(());
                }
            }
        };
        let write = async {
            let mut link = self.link.subscribe();
            let to_client = std::ptr::eq(direction, &self.to_client);
            let passes = |link: &Link| *link == Link::Up || *link == Link::OneWay && to_client;
            while let Some((due, chunk)) = in_flight.recv().await {
                if due > Instant::now() {
                    tokio::time::sleep_until(due).await;
                }
                link.wait_for(passes)
                    .await
                    .map(drop)
                    .map_err(io::Error::other)?;
                to.write_all(&chunk).await?;
                direction.bytes.fetch_add(chunk.len() as u64, Relaxed);
                self.count_towards_cut(chunk.len() as u64);
            }
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    fn count_towards_cut(&self, bytes: u64) {
        let mut until_cut = self.bytes_until_cut.lock();
        if let Some(left) = *until_cut {
            *until_cut = left.checked_sub(bytes);
            if until_cut.is_none() {
                self.cut();
            }
        }
    }
}

impl Direction {
    fn arrival(&self, bytes: usize, shape: Shape) -> Instant {
        let now = Instant::now();
        let Some(rate) = shape.bits_per_second else {
            return now + shape.one_way;
        };
        let mut busy_until = self.busy_until.lock();
        let sent = busy_until.unwrap_or(now).max(now)
            + Duration::from_secs_f64(bytes as f64 * 8.0 / rate as f64);
        *busy_until = Some(sent);
        sent + shape.one_way
    }
}
