//! The bootstrap's [`handshake`] on a non-blocking socket, at the start of each connection.
//!
//! The context is the listener's address, and the claim is the dialler's PE number. So each message
//! has a fixed length, and no byte after the handshake is read. A new socket has room for all that
//! is written.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::net::SocketAddr;

use mio::net::TcpStream;
use rocshmem_bootstrap::fork::close_on_fork;
use rocshmem_bootstrap::handshake::{self, ANSWER_TAIL, Answered, Challenged, Nonce, Proof};
use rocshmem_bootstrap::{SharedKey, sockets};

/// The message that this end reads next.
enum Awaits {
    Challenge { context: String },
    Answer(Challenged),
    Proof(Answered),
}

pub(super) struct Handshake {
    pub socket: TcpStream,
    awaits: Awaits,
    /// The dialler's PE number. A listener knows it once the handshake is over.
    pub dialler: usize,
    /// The start of the awaited message.
    received: Vec<u8>,
}

impl Handshake {
    pub fn dial(listener: SocketAddr, my_pe: usize) -> io::Result<Self> {
        let socket = close_on_fork(|| TcpStream::connect(listener))?;
        let context = listener.to_string();
        Self::new(socket, Awaits::Challenge { context }, my_pe)
    }

    pub fn answer(socket: TcpStream, listener: SocketAddr) -> io::Result<Self> {
        let (challenged, nonce) = handshake::challenge(listener.to_string().as_bytes())?;
        let mut handshake = Self::new(socket, Awaits::Answer(challenged), 0)?;
        handshake.socket.write_all(&nonce)?;
        Ok(handshake)
    }

    fn new(socket: TcpStream, awaits: Awaits, dialler: usize) -> io::Result<Self> {
        sockets::tune((&socket).into())?;
        Ok(Self {
            socket,
            awaits,
            dialler,
            received: Vec::new(),
        })
    }

    /// Goes on as far as it can without blocking. True once the other end has proved itself.
    pub fn advance(&mut self, key: &SharedKey) -> io::Result<bool> {
        while let Some(message) = self.receive()? {
            match &self.awaits {
                Awaits::Challenge { context } => {
                    let claim = (self.dialler as u64).to_le_bytes();
                    let (answered, answer) =
                        handshake::answer(key, context.as_bytes(), &message, &claim)?;
                    self.socket.write_all(&answer)?;
                    self.awaits = Awaits::Proof(answered);
                }
                Awaits::Answer(challenged) => {
                    let (claim, proof) = challenged.check(key, &message)?;
                    self.dialler = u64::from_le_bytes(claim.try_into().expect("8 bytes")) as usize;
                    return self.socket.write_all(&proof).map(|()| true);
                }
                Awaits::Proof(answered) => return answered.check(key, &message).map(|()| true),
            }
        }
        Ok(false)
    }

    /// The awaited message, once it is whole.
    fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        let bytes = match self.awaits {
            Awaits::Challenge { .. } => size_of::<Nonce>(),
            Awaits::Answer(_) => size_of::<u64>() + ANSWER_TAIL,
            Awaits::Proof(_) => size_of::<Proof>(),
        };
        let missing = (bytes - self.received.len()) as u64;
        match (&self.socket).take(missing).read_to_end(&mut self.received) {
            _ if self.received.len() == bytes => Ok(Some(mem::take(&mut self.received))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
            Ok(_) => Err(io::Error::new(
                ErrorKind::ConnectionReset,
                "it hung up before proving that it knows the job's secret",
            )),
        }
    }
}
