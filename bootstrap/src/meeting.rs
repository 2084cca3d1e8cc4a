//! From a way to meet to a connected job.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use rocshmem_settings::{
    Settings,
    names::{JOB_SECRET, N_PES, ROOT_ADDR},
};

use crate::environment::{self, Rank};
use crate::hub::{Hub, Serves};
use crate::key::{JobId, SharedKey};
use crate::link::{Door, Host};
use crate::member::Member;
use crate::patience::{Limits, Patience};
use crate::root::Root;
use crate::{Bootstrap, Error, Liveness, UniqueId, descriptors, sockets};

/// How a PE finds the others.
#[derive(Debug)]
pub enum Meeting {
    /// By what the launcher set. With no launcher, the job has one PE.
    ///
    /// Such meetings pair up across PEs in the order in which they are [`prepare`]d.
    Environment,
    /// By an id that PE 0 made and the program passed around.
    UniqueId {
        /// The same on all PEs.
        id: UniqueId,
        /// This PE's number.
        pe: usize,
        /// The number of PEs.
        n_pes: usize,
    },
    /// Over an MPI communicator. See [`Meeting::mpi`] and [`Meeting::mpi_world`].
    #[cfg(feature = "mpi")]
    Mpi(crate::MpiMeeting),
}

/// A meeting that can be completed on any thread.
pub struct Pending {
    pe: usize,
    n_pes: usize,
    settings: Settings,
    place: Place,
    #[cfg(feature = "mpi")]
    mpi: Option<crate::MpiMeeting>,
}

enum Place {
    Alone,
    /// At a hub that another process runs.
    Guest {
        door: Door,
        meeting: u64,
    },
    /// At this PE, on the socket of a unique id.
    Listening {
        door: Door,
        listener: TcpListener,
    },
    /// At this PE, on the root address, which meetings take in turns.
    Root {
        root: Root,
        meeting: u64,
        turn: Arc<Mutex<()>>,
    },
}

/// The meetings that one PE of one job has prepared from the environment.
#[derive(Default, Clone)]
struct History {
    count: u64,
    turn: Arc<Mutex<()>>,
}

/// All such meetings share one address, so only their order can tell them apart.
static HISTORIES: Mutex<BTreeMap<([u8; 32], usize), History>> = Mutex::new(BTreeMap::new());

/// Does the part of a meeting that belongs on the caller's thread. Only under MPI does it wait for
/// other PEs.
pub fn prepare(meeting: Meeting, settings: &Settings) -> Result<Pending, Error> {
    descriptors::reserve_standard_streams();
    let settings = environment::complete(settings);
    match meeting {
        Meeting::Environment => from_environment(settings),
        Meeting::UniqueId { id, pe, n_pes } => from_id(id, pe, n_pes, settings),
        #[cfg(feature = "mpi")]
        Meeting::Mpi(mpi) => from_mpi(mpi, settings),
    }
}

fn from_id(id: UniqueId, pe: usize, n_pes: usize, settings: Settings) -> Result<Pending, Error> {
    let door = id.door()?;
    let place = match pe {
        0 => Place::Listening {
            door,
            listener: id.take_listener()?,
        },
        _ => Place::Guest { door, meeting: 0 },
    };
    Pending::new(pe, n_pes, settings, place)
}

#[cfg(feature = "mpi")]
fn from_mpi(mut mpi: crate::MpiMeeting, settings: Settings) -> Result<Pending, Error> {
    let (id, pe, n_pes) = mpi.share_id(&settings)?;
    Ok(Pending {
        mpi: Some(mpi),
        ..from_id(id, pe, n_pes, settings)?
    })
}

fn from_environment(settings: Settings) -> Result<Pending, Error> {
    let Some(rank) = Rank::of(&settings)? else {
        return Pending::new(0, 1, settings, Place::Alone);
    };
    #[cfg(feature = "mpi")]
    if settings.launcher_addr.is_none() && settings.root_addr.is_none() && rank.could_use_mpi() {
        let pending = from_mpi(crate::MpiMeeting::world(), settings)?;
        // An MPI that does not match its launcher makes every process a world of its own.
        let matches = match rank.n_pes {
            Some(n_pes) => pending.n_pes == n_pes,
            None => pending.pe == rank.pe && Some(pending.n_pes) >= rank.local_size(),
        };
        return matches
            .then_some(pending)
            .ok_or_else(|| no_way_to_meet(&rank));
    }
    let (pe, n_pes) = (rank.pe, rank.n_pes.ok_or_else(|| no_way_to_meet(&rank))?);
    let place = match (
        launcher_door(&settings)?,
        &settings.root_addr,
        &settings.job_secret,
    ) {
        (Some(door), ..) => Place::Guest {
            door,
            meeting: next_meeting(door.key, pe).count,
        },
        _ if n_pes == 1 => Place::Alone,
        (None, Some(address), Some(secret)) => {
            let root = Root::find(address, secret, &rank, &settings)?;
            let History {
                count: meeting,
                turn,
            } = next_meeting(root.door.key, pe);
            match pe {
                0 => Place::Root {
                    root,
                    meeting,
                    turn,
                },
                _ => Place::Guest {
                    door: root.door,
                    meeting,
                },
            }
        }
        _ => return Err(no_way_to_meet(&rank)),
    };
    Pending::new(pe, n_pes, settings, place)
}

fn no_way_to_meet(rank: &Rank) -> Error {
    let launcher = rank.launcher_name();
    let (started, size) = match rank.n_pes {
        Some(n_pes) => (format!("{n_pes} PEs"), String::new()),
        None => ("PEs without saying how many".into(), format!("{N_PES}, ")),
    };
    let alternative = match (rank.could_use_mpi(), cfg!(feature = "mpi")) {
        (true, false) => "build with the `mpi` feature",
        (true, true) => {
            "use the launcher of the MPI that the program is linked to, and set neither"
        }
        (false, _) => "init with a unique id",
    };
    Error::Meeting(format!(
        "{launcher} started {started}, but they have no way to meet: give them all the same \
         {size}{ROOT_ADDR} (PE 0's HOST:PORT) and {JOB_SECRET} (random text), or {alternative}"
    ))
}

fn next_meeting(key: SharedKey, pe: usize) -> History {
    let mut histories = HISTORIES.lock();
    let history = histories.entry((key.0, pe)).or_default();
    history.count += 1;
    history.clone()
}

fn launcher_door(settings: &Settings) -> Result<Option<Door>, Error> {
    let (Some(address), Some(secret)) = (&settings.launcher_addr, &settings.job_secret) else {
        return Ok(None);
    };
    let address = sockets::resolve(address)?;
    Ok(Some(Door {
        address,
        key: SharedKey::of(secret.expose().as_bytes()),
        job: JobId::default(),
        host: Host::Launcher,
    }))
}

impl Pending {
    fn new(pe: usize, n_pes: usize, settings: Settings, place: Place) -> Result<Self, Error> {
        if pe >= n_pes {
            return Err(Error::Meeting(format!(
                "PE {pe} is out of range in a job of {n_pes} PEs"
            )));
        }
        Ok(Self {
            pe,
            n_pes,
            settings,
            place,
            #[cfg(feature = "mpi")]
            mpi: None,
        })
    }

    /// Waits until all PEs have come.
    pub fn connect(self) -> Result<Box<dyn Bootstrap>, Error> {
        let liveness = Liveness::new(self.pe);
        self.meet(&liveness)
            .inspect_err(|_| liveness.say_activity(|| "in init".into()))
    }

    fn meet(self, liveness: &Liveness) -> Result<Box<dyn Bootstrap>, Error> {
        let settings = &self.settings;
        let patience = &mut Patience::new("init", Limits::of_meeting(settings), liveness);
        let mut member = Member::new(liveness.clone(), self.n_pes, Limits::of_calls(settings))?;
        #[cfg(feature = "mpi")]
        {
            member.mpi = self.mpi;
        }
        let at_launcher =
            matches!(self.place, Place::Guest { door, .. } if door.host == Host::Launcher);
        if let (false, Some(launcher), Some(pe)) =
            (at_launcher, launcher_door(settings)?, settings.pe)
        {
            member.report_to(&launcher, pe, patience)?;
        }
        let mut host = |listener, door: Door, meeting, patience: &mut Patience| {
            // Each PE has two connections to the hub.
            if let Err(error) = descriptors::check_room("PE 0", 2, self.n_pes) {
                return Err(liveness.fail_with(&error.to_string()));
            }
            liveness.host(Hub::start(
                listener,
                door.key,
                door.job,
                Serves::Meeting(meeting),
            )?);
            member.join(&door, meeting, patience)
        };
        match self.place {
            Place::Alone => {}
            Place::Guest { door, meeting } => member.join(&door, meeting, patience)?,
            Place::Listening { door, listener } => host(listener, door, 0, patience)?,
            Place::Root {
                root,
                meeting,
                turn,
            } => {
                let _turn = turn.lock();
                host(root.listen(patience)?, root.door, meeting, patience)?;
            }
        }
        Ok(Box::new(member))
    }
}
