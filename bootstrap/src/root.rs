//! The root address, at which PE 0 listens under another launcher.
//!
//! Jobs that run at once may have been given the same address and secret. They take turns: a hub
//! names its job in its challenge, and listens only until its PEs have met. Until then the PE 0 of
//! another job waits for the address, and its other PEs hang up and try again.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use rocshmem_settings::names::{JOB_SECRET, ROOT_ADDR};
use rocshmem_settings::{Secret, Settings};

use crate::endpoint::{HubEndpoint, HubOwner, OTHER_JOB, RETRY_INTERVAL};
use crate::environment::Rank;
use crate::key::{JobId, SharedKey};
use crate::timer::WaitTimer;
use crate::wire::{Challenge, Decoder, HANDSHAKE_LIMIT, PROTOCOL};
use crate::{Error, sockets};

/// A process that holds the address for this long without sending a challenge is no hub.
const CHALLENGE_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Root {
    pub endpoint: HubEndpoint,
    /// Where PE 0 listens.
    bind: SocketAddr,
    /// The variable that numbers the PEs.
    numbered_by: &'static str,
}

impl Root {
    pub fn find(
        name: &str,
        secret: &Secret,
        rank: &Rank,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let mut address = sockets::resolve(name)?;
        let one_host = rank.is_one_host();
        if one_host {
            address.set_ip(sockets::LOOPBACK);
        }
        // Only under srun is this surely a mistake: Slurm places each step where there is room.
        // Under other launchers, the address may reach this host through NAT.
        if rank.pe == 0 && rank.is_from_srun() && is_another_hosts(address.ip()) {
            return Err(Error::Meeting(format!(
                "{ROOT_ADDR}={name} is not the host on which srun has started PE 0, {}",
                rustix::system::uname().nodename().to_string_lossy()
            )));
        }
        let asks_for_loopback = name.starts_with("localhost:")
            || name
                .parse::<SocketAddr>()
                .is_ok_and(|literal| literal.ip().is_loopback());
        let ip: IpAddr = if rank.pe != 0 || one_host || asks_for_loopback {
            address.ip()
        } else if settings.bootstrap_socket_ifname.is_some() {
            address.set_ip(sockets::outward_ip(settings)?);
            address.ip()
        } else if address.is_ipv4() {
            // A host's own name often resolves to loopback there, and to another address elsewhere.
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let job = rank.job();
        Ok(Self {
            endpoint: HubEndpoint {
                address,
                key: SharedKey::of(secret.expose().as_bytes()).derive(&job.0),
                job,
                owner: HubOwner::ExpectedRoot,
            },
            bind: (ip, address.port()).into(),
            numbered_by: rank.variable(),
        })
    }

    /// Listens, as soon as no other job is meeting at the address.
    pub fn listen(&self, timer: &mut WaitTimer) -> Result<TcpListener, Error> {
        let mut last_hub_seen = Instant::now();
        loop {
            let in_use = match sockets::listen(self.bind) {
                Ok((listener, _)) => return Ok(listener),
                Err(error) if error.is_io(ErrorKind::AddrInUse) => error,
                Err(error) => return Err(error),
            };
            match self.occupant() {
                Some(job) if job == self.endpoint.job => {
                    return Err(Error::Meeting(format!(
                        "two processes claim to be PE 0 at {}: either {} is 0 in both, or they \
                         are of two jobs that their launcher does not tell apart, which need a \
                         port and a {JOB_SECRET} each",
                        self.bind, self.numbered_by
                    )));
                }
                Some(_) => {
                    last_hub_seen = Instant::now();
                    timer.liveness.check()?;
                    timer.check(|| format!("the address {} ({OTHER_JOB})", self.bind))?;
                }
                None if last_hub_seen.elapsed() > CHALLENGE_LIMIT => return Err(in_use),
                None => {}
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }

    /// The job whose hub holds the address.
    fn occupant(&self) -> Option<JobId> {
        let ask = |address: SocketAddr| {
            let stream = TcpStream::connect_timeout(&address, CHALLENGE_LIMIT).ok()?;
            stream.set_read_timeout(Some(CHALLENGE_LIMIT)).ok()?;
            let challenge: Challenge = Decoder::default().read(&stream, HANDSHAKE_LIMIT).ok()?;
            (challenge.protocol == PROTOCOL).then_some(JobId(challenge.job))
        };
        // A job on one host listens on loopback, which is in the way of listening everywhere.
        let loopback = (sockets::LOOPBACK, self.bind.port()).into();
        let is_everywhere = self.bind.ip().is_unspecified();
        ask(self.endpoint.address).or_else(|| is_everywhere.then(|| ask(loopback))?)
    }
}

fn is_another_hosts(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}
