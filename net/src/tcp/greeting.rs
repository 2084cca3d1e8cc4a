//! The start of a connection, in which each end proves that it holds the job's key.
//!
//! The listener sends a nonce. The dialler sends its PE number, a nonce and a proof. The listener
//! sends a proof. Each proof covers both nonces, the number, the listener's address and its author.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

use mio::net::TcpStream;
use rocshmem_bootstrap::fork::close_on_fork;
use rocshmem_bootstrap::{SharedKey, sockets};

const NONCE: usize = 32;
const PROOF: usize = 32;
const CLAIM: usize = size_of::<u64>() + NONCE;

#[derive(Clone, Copy, PartialEq)]
enum Awaits {
    Nonce,
    DiallersProof,
    ListenersProof,
}

pub(super) struct Greeting {
    pub socket: TcpStream,
    awaits: Awaits,
    /// The dialler's number.
    pub dialler: usize,
    /// What both ends sign.
    transcript: Vec<u8>,
    heard: Vec<u8>,
}

impl Greeting {
    pub fn dial(listener: SocketAddr, my_pe: usize) -> io::Result<Self> {
        Self::new(
            close_on_fork(|| TcpStream::connect(listener))?,
            Awaits::Nonce,
            listener,
            my_pe,
        )
    }

    pub fn answer(socket: TcpStream, listener: SocketAddr) -> io::Result<Self> {
        let mut greeting = Self::new(socket, Awaits::DiallersProof, listener, 0)?;
        let nonce = SharedKey::nonce()?;
        greeting.transcript.extend(nonce);
        // A new socket has room for all that a greeting sends.
        greeting.socket.write_all(&nonce)?;
        Ok(greeting)
    }

    fn new(
        socket: TcpStream,
        awaits: Awaits,
        listener: SocketAddr,
        dialler: usize,
    ) -> io::Result<Self> {
        sockets::tune((&socket).into())?;
        Ok(Self {
            socket,
            awaits,
            dialler,
            transcript: listener.to_string().into(),
            heard: Vec::new(),
        })
    }

    /// Goes on as far as it can without blocking. True once the other end has proved itself.
    pub fn advance(&mut self, key: &SharedKey) -> io::Result<bool> {
        if self.awaits == Awaits::Nonce {
            let Some(nonce) = self.hear(NONCE)? else {
                return Ok(false);
            };
            let claim = [
                &(self.dialler as u64).to_le_bytes()[..],
                &SharedKey::nonce()?,
            ]
            .concat();
            self.transcript.extend(nonce.iter().chain(&claim));
            let proof = key.prove(&self.signed(Awaits::DiallersProof));
            self.socket.write_all(&[&claim[..], &proof].concat())?;
            self.awaits = Awaits::ListenersProof;
        }
        let is_listener = self.awaits == Awaits::DiallersProof;
        let claim_bytes = if is_listener { CLAIM } else { 0 };
        let Some(heard) = self.hear(claim_bytes + PROOF)? else {
            return Ok(false);
        };
        let (claim, proof) = heard.split_at(claim_bytes);
        self.transcript.extend(claim);
        if !key.accepts(&self.signed(self.awaits), proof) {
            return Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "it does not know the job's secret",
            ));
        }
        if let Some(number) = claim.first_chunk() {
            self.dialler = u64::from_le_bytes(*number) as usize;
            self.socket
                .write_all(&key.prove(&self.signed(Awaits::ListenersProof)))?;
        }
        Ok(true)
    }

    fn signed(&self, author: Awaits) -> Vec<u8> {
        [&[author as u8][..], &self.transcript].concat()
    }

    /// The next `bytes`, once they have come. It reads no further.
    fn hear(&mut self, bytes: usize) -> io::Result<Option<Vec<u8>>> {
        let missing = (bytes - self.heard.len()) as u64;
        match (&self.socket).take(missing).read_to_end(&mut self.heard) {
            _ if self.heard.len() == bytes => Ok(Some(std::mem::take(&mut self.heard))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
            Ok(_) => Err(io::Error::new(
                ErrorKind::ConnectionReset,
                "it hung up before proving that it knows the job's secret",
            )),
        }
    }
}
