//! A PE that has taken its seat: the one implementation of [`Bootstrap`].

use std::collections::HashSet;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::link::{Door, Link};
use crate::panics::panic_in;
use crate::patience::{Limits, Patience};
use crate::relay::Relay;
use crate::wire::{Call, GATHER_LIMIT, Purpose, ToPe};
use crate::{Bootstrap, Error, Liveness, SharedKey};

pub(crate) struct Member {
    n_pes: usize,
    limits: Limits,
    liveness: Liveness,
    key: SharedKey,
    /// Absent in a job of one PE.
    relay: Option<Arc<Relay>>,
    #[cfg(feature = "mpi")]
    pub mpi: Option<crate::over_mpi::MpiMeeting>,
    in_progress: Mutex<HashSet<Call>>,
    finalized: AtomicBool,
    readers: Vec<JoinHandle<()>>,
}

impl Member {
    pub fn new(liveness: Liveness, n_pes: usize, limits: Limits) -> Result<Self, Error> {
        Ok(Self {
            // `join` replaces it. A job of one PE has no secret, so nobody may know its key.
            key: SharedKey::random()?,
            n_pes,
            limits,
            liveness,
            relay: None,
            #[cfg(feature = "mpi")]
            mpi: None,
            in_progress: Mutex::default(),
            finalized: AtomicBool::new(false),
            readers: Vec::new(),
        })
    }

    /// Lets the launcher, which knows this process as `pe`, hear of failures and raise them.
    pub fn report_to(
        &mut self,
        launcher: &Door,
        pe: usize,
        patience: &mut Patience,
    ) -> Result<(), Error> {
        let link = launcher.enter(Purpose::Supervision { pe }, patience)?;
        self.watch(link, launcher, pe)
    }

    /// Takes a seat at `meeting`, and waits until all seats are taken.
    pub fn join(
        &mut self,
        door: &Door,
        meeting: u64,
        patience: &mut Patience,
    ) -> Result<(), Error> {
        self.key = door.key.derive(b"shared key");
        let data = door.enter(Purpose::Data { meeting }, patience)?;
        let (pe, n_pes, ticket) = (self.pe(), self.n_pes, data.ticket);
        let relay = Relay::new(&data, door.host, &self.liveness);
        self.relay = Some(relay.clone());
        let (receiver, liveness) = (relay.clone(), self.liveness.clone());
        self.spawn("data", move || receiver.receive_all(data, &liveness))?;

        let link = door.opened().enter(
            Purpose::Liveness {
                meeting,
                pe,
                n_pes,
                ticket,
            },
            patience,
        )?;
        self.watch(link, door, pe)?;
        relay.wait(&Call::MEETING, patience).map(drop)
    }

    fn watch(&mut self, mut link: Link, door: &Door, known_as: usize) -> Result<(), Error> {
        self.liveness.add_wire(link.stream.clone(), known_as);
        let (liveness, loss) = (self.liveness.clone(), door.host.loss());
        self.spawn("live", move || match link.receive() {
            Ok(ToPe::Finalized) => {}
            Ok(ToPe::Failed(failure)) => liveness.learn(failure),
            _ => liveness.learn(loss),
        })
    }

    /// Starts a thread whose panic fails the job.
    fn spawn(
        &mut self,
        role: &'static str,
        reader: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let liveness = self.liveness.clone();
        let builder = thread::Builder::new().name(format!("rocshmem-{role}"));
        let thread = builder.spawn(move || {
            if let Some(cause) = panic_in(role, reader) {
                liveness.fail(&cause);
            }
        });
        self.readers
            .push(thread.map_err(Error::io("start a thread"))?);
        Ok(())
    }

    fn gather(
        &self,
        what: &str,
        call: &Call,
        finalizes: bool,
        bytes: &[u8],
    ) -> Result<Vec<Vec<u8>>, Error> {
        let say_activity = |_: &Error| self.liveness.say_activity(|| format!("in {what}"));
        self.liveness.check().inspect_err(say_activity)?;
        if self.finalized.load(Ordering::Acquire) {
            return Err(Error::call(what, "the job has been finalized"));
        }
        if !self.in_progress.lock().insert(call.clone()) {
            let problem = "another thread is in a call with the same channel and members";
            return Err(Error::call(what, problem));
        }
        let result = self.exchange(what, call, finalizes, bytes);
        self.in_progress.lock().remove(call);
        result.inspect_err(say_activity)
    }

    fn exchange(
        &self,
        what: &str,
        call: &Call,
        finalizes: bool,
        bytes: &[u8],
    ) -> Result<Vec<Vec<u8>>, Error> {
        let patience = &mut Patience::new(what, self.limits, &self.liveness);
        // Finalizing always goes through the hub, which must know that PEs may now leave.
        #[cfg(feature = "mpi")]
        if let Some(messages) = self
            .mpi
            .as_ref()
            .and_then(|mpi| mpi.messages())
            .filter(|_| !finalizes)
        {
            return messages.gather(call, bytes, patience);
        }
        match &self.relay {
            Some(relay) => relay.gather(call, finalizes, bytes, patience),
            None => Ok(vec![bytes.to_vec()]),
        }
    }

    fn problem_with(&self, sorted: &[usize], bytes: &[u8]) -> Option<String> {
        let (pe, n_pes) = (self.pe(), self.n_pes);
        if let Some(outsider) = sorted.last().filter(|&&last| last >= n_pes) {
            Some(format!(
                "PE {outsider} is out of range in a job of {n_pes} PEs"
            ))
        } else if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(format!("PE {} is a member twice", pair[0]))
        } else if sorted.binary_search(&pe).is_err() {
            Some(format!("the caller, PE {pe}, is not a member"))
        } else if bytes.len() > GATHER_LIMIT {
            Some(format!(
                "{} bytes exceed the limit of {GATHER_LIMIT}",
                bytes.len()
            ))
        } else {
            None
        }
    }
}

impl Bootstrap for Member {
    fn pe(&self) -> usize {
        self.liveness.pe()
    }

    fn n_pes(&self) -> usize {
        self.n_pes
    }

    fn name(&self) -> &'static str {
        #[cfg(feature = "mpi")]
        if self.mpi.is_some() {
            return "mpi";
        }
        "tcp"
    }

    fn all_gather_among(
        &self,
        what: &str,
        channel: u64,
        members: &[usize],
        bytes: &[u8],
    ) -> Result<Vec<Vec<u8>>, Error> {
        let mut call = Call {
            channel,
            members: members.to_vec(),
        };
        call.members.sort_unstable();
        if let Some(problem) = self.problem_with(&call.members, bytes) {
            return Err(Error::call(what, problem));
        }
        let mut parts = self.gather(what, &call, false, bytes)?;
        let position = |pe| call.members.partition_point(|other| other < pe);
        Ok(members
            .iter()
            .map(|pe| std::mem::take(&mut parts[position(pe)]))
            .collect())
    }

    fn shared_key(&self) -> SharedKey {
        self.key
    }

    fn liveness(&self) -> &Liveness {
        &self.liveness
    }

    fn finalize(&self) -> Result<(), Error> {
        let everyone = Call {
            channel: 0,
            members: (0..self.n_pes).collect(),
        };
        self.gather("finalize", &everyone, true, &[])?;
        self.finalized.store(true, Ordering::Release);
        #[cfg(feature = "mpi")]
        if let Some(mpi) = &self.mpi {
            mpi.finalize();
        }
        self.liveness.leave(true);
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.liveness.leave(*self.finalized.get_mut());
        if let Some(relay) = &self.relay {
            relay.close();
        }
        for reader in self.readers.drain(..) {
            // A failure callback runs on a reader, and may be what drops us. `thread::current`
            // would give a C program's main thread a handle, which valgrind reports as lost.
            // SAFETY: the call has no preconditions.
            if reader.as_pthread_t() != unsafe { libc::pthread_self() } {
                let _ = reader.join();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use rocshmem_settings::Settings;

    use super::*;

    #[test]
    fn a_readers_panic_fails_the_job() {
        let (liveness, (tell, told)) = (Liveness::new(0), mpsc::channel());
        liveness.on_failure(move |failure| tell.send(failure.to_string()).unwrap());
        let mut member = Member::new(liveness, 1, Limits::of_calls(&Settings::default())).unwrap();
        member.spawn("live", || panic!("a bug")).unwrap();
        let failure = told.recv_timeout(Duration::from_secs(20)).unwrap();
        assert!(failure.ends_with("the live thread panicked: a bug"));
    }
}
