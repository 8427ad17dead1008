//! Gives each new connection the next of a host's addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::dns::{Name, Resolve, Resolving};
use tokio::sync::Mutex;
use tokio::time::Instant;

const ANSWER_LIFETIME: Duration = Duration::from_secs(10);

type Lookup = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

/// Resolves one host: the endpoint's, or its proxy's.
#[derive(Clone)]
pub struct Resolver {
    lookup: Arc<Lookup>,
    answer_lifetime: Duration,
    state: Arc<Mutex<State>>,
}

struct State {
    addresses: Vec<SocketAddr>,
    expires: Option<Instant>,
    turn: usize,
}

impl Resolver {
    pub fn system() -> Self {
        Self::new(Arc::new(reachable_addresses), ANSWER_LIFETIME)
    }

    pub fn new(lookup: Arc<Lookup>, answer_lifetime: Duration) -> Self {
        // Threads start at different addresses, or their first connections would all meet at one.
        static RESOLVERS: AtomicUsize = AtomicUsize::new(0);
        let turn = RESOLVERS.fetch_add(1, Ordering::Relaxed) + std::process::id() as usize;
        let state = State { addresses: Vec::new(), expires: None, turn };
        Self { lookup, answer_lifetime, state: Arc::new(Mutex::new(state)) }
    }

    /// Every address, the one to try first at the front.
    pub async fn next_addresses(&self, host: &str) -> io::Result<Vec<SocketAddr>> {
        // Held across the lookup, so that a burst of connections makes one.
        let mut state = self.state.lock().await;
        if state.expires.is_none_or(|expires| expires <= Instant::now()) {
            let (lookup, host) = (self.lookup.clone(), host.to_owned());
            match tokio::task::spawn_blocking(move || lookup(&host)).await? {
                Ok(addresses) => state.addresses = addresses,
                Err(error) if state.addresses.is_empty() => return Err(error),
                // A failed lookup is not the endpoint's fault, so the last answer stays in use.
                Err(_) => {}
            }
            state.expires = Some(Instant::now() + self.answer_lifetime);
        }
        state.turn = state.turn.wrapping_add(1);
        // The IP version that the system prefers stays first, as the other may not work.
        let is_preferred = |address: &SocketAddr| address.is_ipv4() == state.addresses[0].is_ipv4();
        let (mut preferred, mut others): (Vec<_>, Vec<_>) =
            state.addresses.iter().copied().partition(is_preferred);
        for addresses in [&mut preferred, &mut others] {
            addresses.sort_unstable();
            let first = state.turn.checked_rem(addresses.len()).unwrap_or(0);
            addresses.rotate_left(first);
        }
        Ok([preferred, others].concat())
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            Ok(Box::new(resolver.next_addresses(name.as_str()).await?.into_iter()) as _)
        })
    }
}

/// Leaves out addresses with no route, whose error would hide that of the others.
fn reachable_addresses(host: &str) -> io::Result<Vec<SocketAddr>> {
    let all: Vec<_> = (host, 0).to_socket_addrs()?.collect();
    // Connecting a datagram socket looks up the route and sends nothing.
    let has_route = |address: &&SocketAddr| {
        let any: IpAddr = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((address.ip(), 9))).is_ok()
    };
    let reachable: Vec<_> = all.iter().filter(has_route).copied().collect();
    Ok(if reachable.is_empty() { all } else { reachable })
}
