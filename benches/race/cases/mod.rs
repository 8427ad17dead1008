//! What can be measured. A case fails if a count is wrong; a missed target is only printed.

mod accuracy;
mod fleet;
mod footprint;
mod large;
mod protocols;
mod sessions;
mod speed;
mod traced;

use anyhow::Result;
use clap::ValueEnum;

pub use self::speed::SHORT;
use crate::Bench;
use crate::clients::{Latency, Load, Measured, Ours, peer_on};
use crate::figures::Figure;
use crate::servers::Server;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Case {
    /// 1,000 streams, 2,000 requests of 256 tokens, TTFT 50 ms, ITL 20 ms
    Paced,
    /// the same with the peer's default sizes: 1,024 tokens in and 128 out
    Defaults,
    /// 1,000 paced streams, 1,000 requests of 8,000 tokens in and 128 out
    Long,
    /// 500 paced streams, 1,000 requests of 256 tokens, through nginx with TLS
    Nginx,
    /// 2,000 streams, 4,000 requests of 256 tokens, TTFT 50 ms, ITL 20 ms
    Dense,
    /// 32 streams, 4,000 requests of 256 tokens, no delays
    Saturated,
    /// 64 streams, 20,000 requests of 1 token, no delays
    Short,
    /// 5,000 Poisson arrivals a second for 4 s, 1 token after 20 ms
    Open,
    /// 50 streams, then 200 arrivals a second, each from 1, 3 and 10 workers
    Accuracy,
    /// 48 streams from 3 workers, until a spend cap stops them
    Cap,
    /// 500 streams of 128 tokens at 20 ms, from the simulator
    Tls,
    /// the same over TLS, where the server allows 100 streams on a connection
    Http2,
    /// CPU for each event of each API, from the simulator with no delays
    Apis,
    /// 1,000 paced streams, with and without export over OTLP
    Traced,
    /// 40 recorded sessions of about 170,000 tokens a call, 16 at once, no delays
    Agents,
    /// the first 3,000 calls from 500 MB of recorded sessions
    Corpus,
    /// 300 paced streams whose requests take long to make
    Large,
    /// 15,000 streams with a token every 2 s
    Idle,
    /// a run of one request that is answered at once
    Overhead,
    /// a coordinator, its journal on, with 1,000 simulated workers over gRPC
    Fleet,
    /// peak memory over 500,000 and 5,000,000 short requests
    Soak,
}

impl Case {
    pub fn title(self) -> String {
        let value = self.to_possible_value().expect("no case is hidden");
        format!("{}: {}", value.get_name(), value.get_help().cloned().unwrap_or_default())
    }

    /// One run.
    pub fn measure(self, bench: &Bench) -> Result<Vec<Figure>> {
        match self {
            Self::Paced => speed::paced(bench),
            Self::Defaults => speed::defaults(bench),
            Self::Long => speed::long(bench),
            Self::Nginx => speed::nginx(bench),
            Self::Dense => speed::dense(bench),
            Self::Saturated => speed::saturated(bench),
            Self::Short => speed::short(bench),
            Self::Open => speed::open(bench),
            Self::Accuracy => accuracy::accuracy(bench),
            Self::Cap => accuracy::cap(bench),
            Self::Tls => protocols::tls(bench),
            Self::Http2 => protocols::http2(bench),
            Self::Apis => protocols::apis(bench),
            Self::Traced => traced::traced(bench),
            Self::Agents => sessions::agents(bench),
            Self::Corpus => sessions::corpus(bench),
            Self::Large => large::large(bench),
            Self::Idle => footprint::idle(bench),
            Self::Overhead => footprint::overhead(bench),
            Self::Fleet => fleet::fleet(bench),
            Self::Soak => footprint::soak(bench),
        }
    }
}

/// One load, sent by each client to a referee of its own.
struct Race {
    ours: Measured,
    peer: Option<Measured>,
}

impl Race {
    fn run(bench: &Bench, load: &Load) -> Result<Self> {
        Self::on(Server::referee, bench, load)
    }

    fn on(start: fn(&Bench, &Load) -> Result<Server>, bench: &Bench, load: &Load) -> Result<Self> {
        let server = start(bench, load)?;
        let ours = Ours::new(bench, &server, load).deliver(&server, load)?;
        drop(server);
        Ok(Self { ours, peer: peer_on(bench, &start(bench, load)?, load)? })
    }

    fn figure(&self, label: &str, read: impl Fn(&Measured) -> Result<f64>) -> Result<Figure> {
        let peer = self.peer.as_ref().map(&read).transpose()?;
        Ok(Figure::new(label, read(&self.ours)?).beside(peer))
    }

    fn cpu(&self, each: &str, count: u64) -> Result<Figure> {
        self.figure(&format!("CPU a {each}, µs"), |run| Ok(run.usage.cpu_us_per(count)))
    }

    fn memory(&self) -> Result<Figure> {
        self.figure("peak memory, MB", |run| Ok(run.usage.peak_mb()))
    }

    fn peak_streams(&self) -> Result<Figure> {
        self.figure("most streams at the server", Measured::peak_streams)
    }

    fn error(&self, latency: Latency, percentile: u8) -> Result<Figure> {
        let label = format!("{} error at p{percentile}, ms", latency.name());
        self.figure(&label, |run| run.error_ms(latency, percentile))
    }
}
