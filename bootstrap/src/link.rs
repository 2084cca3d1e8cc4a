//! A PE's end of a connection to a hub: dialling, and the proofs in both directions.

use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rocshmem_settings::names::JOB_SECRET;
use serde::de::DeserializeOwned;
use socket2::{Domain, Socket, Type};

use crate::fork::close_on_fork;
use crate::key::JobId;
use crate::patience::Patience;
use crate::wire::{self, Answer, Challenge, Decoder, Purpose, ToPe, Verdict};
use crate::{Error, Failure, SharedKey, descriptors, handshake, sockets};

/// Until a PE has met the hub, it looks this often at the clock and for a failure.
pub(crate) const GLANCE: Duration = Duration::from_millis(100);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
pub(crate) const OTHER_JOB: &str = "another job is meeting there";

/// Who runs a hub.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Host {
    Launcher,
    /// PE 0, which listened before anyone knew its address.
    ReadyRoot,
    /// PE 0, which may not have started yet.
    ExpectedRoot,
}

impl Host {
    pub fn name(self) -> &'static str {
        match self {
            Self::Launcher => "the launcher",
            Self::ReadyRoot | Self::ExpectedRoot => "PE 0",
        }
    }

    /// What it means when the hub vanishes.
    pub fn loss(self) -> Failure {
        match self {
            Self::Launcher => Failure::Interrupted,
            Self::ReadyRoot | Self::ExpectedRoot => Failure::Lost { pe: 0 },
        }
    }
}

/// Where a hub is, and how to get in.
#[derive(Clone, Copy)]
pub(crate) struct Door {
    pub address: SocketAddr,
    pub key: SharedKey,
    pub job: JobId,
    pub host: Host,
}

pub(crate) struct Link {
    pub stream: Arc<TcpStream>,
    pub ticket: usize,
    decoder: Decoder,
}

/// Why one attempt to get in failed.
enum Setback {
    Passing(io::Error),
    Final(Error),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::Passing(error)
    }
}

impl Door {
    /// The same door once its hub has answered, after which a refusal means that it is gone.
    pub fn opened(mut self) -> Self {
        if self.host == Host::ExpectedRoot {
            self.host = Host::ReadyRoot;
        }
        self
    }

    /// Tries until the hub lets this PE in, turns it away, or is known to be gone.
    pub fn enter(&self, purpose: Purpose, patience: &mut Patience) -> Result<Link, Error> {
        let mut pause = Duration::from_micros(500);
        loop {
            let error = match self.try_enter(purpose, patience) {
                Ok(link) => return Ok(link),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Passing(error)) => error,
            };
            if descriptors::have_run_out(&error) {
                return Err(Error::io(format!("connect to {}", self.host.name()))(error));
            }
            if error.kind() == ErrorKind::ConnectionRefused && self.host != Host::ExpectedRoot {
                patience.liveness.learn(self.host.loss());
            }
            self.keep_waiting(&error, patience)?;
            thread::sleep(pause);
            pause = GLANCE.min(pause * 2);
        }
    }

    fn keep_waiting(&self, why: &io::Error, patience: &mut Patience) -> Result<(), Error> {
        patience.liveness.check()?;
        patience.check(|| format!("{} at {} ({why})", self.host.name(), self.address))
    }

    fn try_enter(&self, purpose: Purpose, patience: &mut Patience) -> Result<Link, Setback> {
        let domain = Domain::for_address(self.address);
        let socket = close_on_fork(|| Socket::new(domain, Type::STREAM, None))?;
        socket.connect_timeout(&self.address.into(), CONNECT_LIMIT)?;
        let stream = TcpStream::from(socket);
        // TCP lets a socket connect to itself when the port is free and in the ephemeral range.
        if stream.local_addr()? == self.address {
            return Err(io::Error::from(ErrorKind::ConnectionRefused).into());
        }
        sockets::tune((&stream).into())?;
        if !matches!(purpose, Purpose::Data { .. }) {
            sockets::limit_silence((&stream).into())?;
        }
        stream.set_read_timeout(Some(GLANCE))?;
        let mut link = Link {
            stream: Arc::new(stream),
            ticket: 0,
            decoder: Decoder::default(),
        };

        let challenge: Challenge = self.hear(&mut link, patience)?;
        if challenge.protocol != wire::PROTOCOL {
            return Err(self.stranger("runs another version of rocshmem-rs"));
        }
        if challenge.job != self.job.0 {
            return Err(io::Error::new(ErrorKind::ConnectionRefused, OTHER_JOB).into());
        }
        let claim = postcard::to_allocvec(&purpose).expect("a purpose serializes");
        let (answered, answer) =
            handshake::answer(&self.key, &self.job.0, &challenge.nonce, &claim)?;
        (&*link.stream).write_all(&wire::frame(&Answer::from(answer)))?;
        match self.hear(&mut link, patience)? {
            Verdict::Accepted { proof, ticket } if answered.check(&self.key, &proof).is_ok() => {
                link.stream.set_read_timeout(None)?;
                Ok(Link { ticket, ..link })
            }
            _ => Err(self.stranger(&format!(
                "has a different secret: all PEs need the same {JOB_SECRET} or unique id"
            ))),
        }
    }

    fn hear<T: DeserializeOwned>(
        &self,
        link: &mut Link,
        patience: &mut Patience,
    ) -> Result<T, Setback> {
        loop {
            match link.decoder.read(&*link.stream, wire::HANDSHAKE_LIMIT) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self
                    .keep_waiting(&io::Error::other("no answer yet"), patience)
                    .map_err(Setback::Final)?,
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Err(self.stranger("is not part of a rocshmem-rs job of this version"));
                }
                result => return Ok(result?),
            }
        }
    }

    fn stranger(&self, problem: &str) -> Setback {
        Setback::Final(Error::Meeting(format!(
            "the process at {} {problem}",
            self.address
        )))
    }
}

impl Link {
    pub fn receive(&mut self) -> io::Result<ToPe> {
        self.decoder.read(&*self.stream, wire::FRAME_LIMIT)
    }
}
