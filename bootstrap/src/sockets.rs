//! Choosing addresses, listening, and socket options.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::Duration;

use rocshmem_settings::{Settings, names::BOOTSTRAP_SOCKET_IFNAME};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::Error;

/// Where a job on one host listens.
pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(10))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);
/// The time that [`KEEPALIVE`] takes to give up.
const SILENCE_LIMIT: Duration = Duration::from_secs(25);

/// Turns off batching and turns on keepalive. Keepalive is answered by the peer's kernel, so a
/// stopped process stays alive.
pub fn tune(socket: SockRef) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}

/// Keepalive pauses while data is unacknowledged; this covers that case. It does not suit a data
/// connection, where it would also fire when a stopped peer's window is full.
pub(crate) fn limit_silence(socket: SockRef) -> io::Result<()> {
    socket.set_tcp_user_timeout(Some(SILENCE_LIMIT))
}

/// A listener with room for all PEs of a large job, and the address that it got.
pub fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let listen = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        // The standard library's backlog is too short for all PEs of a large job.
        socket.listen(i32::MAX)?;
        let listener = TcpListener::from(socket);
        let bound = listener.local_addr()?;
        io::Result::Ok((listener, bound))
    };
    listen().map_err(Error::io(format!("listen on {address}")))
}

/// Prefers IPv4, so that hosts whose resolvers order the families differently still agree.
pub(crate) fn resolve(address: &str) -> Result<SocketAddr, Error> {
    let found = address.to_socket_addrs().and_then(|all| {
        all.min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    });
    found.map_err(Error::io(format!("resolve {address}")))
}

/// The address at which PEs on other hosts can reach this one.
pub fn outward_ip(settings: &Settings) -> Result<IpAddr, Error> {
    let all = if_addrs::get_if_addrs().map_err(Error::io("list the network interfaces"))?;
    let wanted = settings.bootstrap_socket_ifname.as_deref();
    let chosen = all
        .iter()
        .filter(|interface| match wanted {
            Some(start) => interface.name.starts_with(start),
            None => !interface.is_loopback() && interface.is_oper_up(),
        })
        .min_by_key(|interface| {
            let name = interface.name.as_str();
            let bridge = name.starts_with("docker") || name.starts_with("virbr");
            (Some(name) != wanted, bridge, interface.ip().is_ipv6())
        });
    chosen.map(if_addrs::Interface::ip).ok_or_else(|| {
        let mut names: Vec<_> = all
            .iter()
            .map(|interface| interface.name.as_str())
            .collect();
        names.sort_unstable();
        names.dedup();
        Error::Meeting(format!(
            "no network interface {}: set {BOOTSTRAP_SOCKET_IFNAME} to one of {}",
            wanted.map_or("leads to other hosts".into(), |name| format!(
                "is named {name:?}"
            )),
            names.join(", "),
        ))
    })
}
