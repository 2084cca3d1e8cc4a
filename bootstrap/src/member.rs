//! A PE in a job: the one implementation of [`Bootstrap`].
//!
//! Each connection to a hub has a reader thread. The data reader files results for the calling
//! threads, and a liveness reader waits for one message: that the job is finalized or has failed.

use std::collections::HashSet;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::client::HubClient;
use crate::compact::Portions;
use crate::endpoint::{HubConnection, HubEndpoint};
use crate::panics::panic_in;
use crate::timer::{WaitLimits, WaitTimer};
use crate::wire::{Contribution, GATHER_LIMIT, GatherId, Purpose, Registration, ToHub, ToPe};
use crate::{Bootstrap, Error, Liveness, SharedKey};

pub(crate) struct Member {
    n_pes: usize,
    limits: WaitLimits,
    liveness: Liveness,
    key: SharedKey,
    /// Absent in a job of one PE.
    client: Option<Arc<HubClient>>,
    #[cfg(feature = "mpi")]
    pub mpi: Option<crate::over_mpi::MpiMeeting>,
    /// The all-gathers that threads are in. Two with one id would take each other's results.
    in_progress: Mutex<HashSet<GatherId>>,
    finalized: AtomicBool,
    readers: Vec<JoinHandle<()>>,
}

/// What a PE brings to a call.
enum Offer<'a> {
    /// For every member.
    Bytes(&'a [u8]),
    /// One for each member.
    Parts(Vec<Vec<u8>>),
    Finalize,
}

impl Member {
    pub fn new(liveness: Liveness, n_pes: usize, limits: WaitLimits) -> Result<Self, Error> {
        Ok(Self {
            // `join` replaces it. A job of one PE has no secret, so nobody may know its key.
            key: SharedKey::random()?,
            n_pes,
            limits,
            liveness,
            client: None,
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
        launcher: &HubEndpoint,
        pe: usize,
        timer: &mut WaitTimer,
    ) -> Result<(), Error> {
        let connection = launcher.connect(Purpose::Supervision { pe }, timer)?;
        self.watch(connection, launcher, pe)
    }

    /// Registers for `meeting`, and waits until all PEs have.
    pub fn join(
        &mut self,
        endpoint: &HubEndpoint,
        meeting: u64,
        timer: &mut WaitTimer,
    ) -> Result<(), Error> {
        self.key = endpoint.key.derive(b"shared key");
        let data = endpoint.connect(Purpose::Data { meeting }, timer)?;
        let registration = Registration {
            meeting,
            pe: self.pe(),
            n_pes: self.n_pes,
            data_id: data.id,
        };
        let client = HubClient::new(&data, endpoint.owner, &self.liveness);
        self.client = Some(client.clone());
        let (receiver, liveness) = (client.clone(), self.liveness.clone());
        self.spawn("data", move || receiver.receive_all(data, &liveness))?;

        let connection = endpoint
            .reached()
            .connect(Purpose::Liveness(registration), timer)?;
        self.watch(connection, endpoint, registration.pe)?;
        client.wait(&GatherId::MEETING, timer).map(drop)
    }

    /// Makes a connection carry news of failure both ways. Its hub knows this PE as `known_as`.
    fn watch(
        &mut self,
        mut connection: HubConnection,
        endpoint: &HubEndpoint,
        known_as: usize,
    ) -> Result<(), Error> {
        self.liveness
            .add_connection(connection.stream.clone(), known_as);
        let (liveness, loss) = (self.liveness.clone(), endpoint.owner.loss());
        self.spawn("live", move || match connection.receive() {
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

    fn gather(&self, what: &str, call: &GatherId, offer: Offer) -> Result<Vec<Vec<u8>>, Error> {
        let say_activity = |_: &Error| self.liveness.say_activity(|| format!("in {what}"));
        self.liveness.check().inspect_err(say_activity)?;
        if self.finalized.load(Ordering::Acquire) {
            return Err(Error::call(what, "the job has been finalized"));
        }
        if !self.in_progress.lock().insert(call.clone()) {
            let problem = "another thread is in a call with the same tag and members";
            return Err(Error::call(what, problem));
        }
        let result = self.exchange(what, call, offer);
        self.in_progress.lock().remove(call);
        result.inspect_err(say_activity)
    }

    fn exchange(&self, what: &str, call: &GatherId, offer: Offer) -> Result<Vec<Vec<u8>>, Error> {
        let timer = &mut WaitTimer::new(what, self.limits, &self.liveness);
        // Finalizing always goes through the hub, which must know that PEs may now leave. So does
        // an all-to-all, which only init makes.
        #[cfg(feature = "mpi")]
        if let Offer::Bytes(bytes) = offer
            && let Some(messages) = self.mpi.as_ref().and_then(|mpi| mpi.messages())
        {
            return messages.gather(call, bytes, timer);
        }
        let (finalizes, bytes, parts) = match offer {
            Offer::Bytes(bytes) => (false, bytes, None),
            Offer::Parts(parts) => (false, &[][..], Some(parts)),
            Offer::Finalize => (true, &[][..], None),
        };
        let Some(client) = &self.client else {
            return Ok(parts.unwrap_or_else(|| vec![bytes.into()]));
        };
        let contribution = Contribution {
            what: what.into(),
            finalizes,
            bytes: bytes.to_vec().into(),
            parts: parts.as_deref().map(Portions::of),
        };
        client.send(&ToHub::Gather(call.clone(), contribution), timer)?;
        client.wait(call, timer)
    }

    /// What is wrong with the arguments of an all-gather among the `sorted` PEs.
    fn problem_with(&self, sorted: &[usize], bytes: &[u8]) -> Option<String> {
        let (pe, n_pes) = (self.pe(), self.n_pes);
        let length = bytes.len();
        if let Some(last) = sorted.last().filter(|&&last| last >= n_pes) {
            Some(format!("PE {last} is out of range in a job of {n_pes} PEs"))
        } else if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(format!("PE {} is a member twice", pair[0]))
        } else if sorted.binary_search(&pe).is_err() {
            Some(format!("the caller, PE {pe}, is not a member"))
        } else {
            (length > GATHER_LIMIT)
                .then(|| format!("{length} bytes exceed the limit of {GATHER_LIMIT}"))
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
        tag: u64,
        members: &[usize],
        bytes: &[u8],
    ) -> Result<Vec<Vec<u8>>, Error> {
        let mut sorted = members.to_vec();
        sorted.sort_unstable();
        if let Some(problem) = self.problem_with(&sorted, bytes) {
            return Err(Error::call(what, problem));
        }
        let call = GatherId::new(tag, sorted.clone());
        let mut portions = self.gather(what, &call, Offer::Bytes(bytes))?;
        if sorted == members {
            return Ok(portions);
        }
        let position = |pe| sorted.partition_point(|other| other < pe);
        let take = |pe| std::mem::take(&mut portions[position(pe)]);
        Ok(members.iter().map(take).collect())
    }

    fn all_to_all(&self, what: &str, parts: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, Error> {
        let (count, n_pes) = (parts.len(), self.n_pes);
        if count != n_pes || parts.iter().map(Vec::len).sum::<usize>() > GATHER_LIMIT {
            let problem = format!("it takes {n_pes} parts, of {GATHER_LIMIT} bytes in all at most");
            return Err(Error::call(what, problem));
        }
        self.gather(
            what,
            &GatherId::new(0, (0..n_pes).collect()),
            Offer::Parts(parts),
        )
    }

    fn shared_key(&self) -> SharedKey {
        self.key
    }

    fn liveness(&self) -> &Liveness {
        &self.liveness
    }

    fn finalize(&self) -> Result<(), Error> {
        let everyone = GatherId::new(0, (0..self.n_pes).collect());
        self.gather("finalize", &everyone, Offer::Finalize)?;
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
        if let Some(client) = &self.client {
            client.close();
        }
        for reader in self.readers.drain(..) {
            // A failure callback runs on a reader, and may be what drops us. `thread::current`
            // panics once a thread's locals are gone, as they may be in an exit handler.
            // SAFETY: `pthread_self` has no preconditions.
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
        let mut member =
            Member::new(liveness, 1, WaitLimits::of_calls(&Settings::default())).unwrap();
        member.spawn("live", || panic!("a bug")).unwrap();
        let failure = told.recv_timeout(Duration::from_secs(20)).unwrap();
        assert!(failure.ends_with("the live thread panicked: a bug"));
    }
}
