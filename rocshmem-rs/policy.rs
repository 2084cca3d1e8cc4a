//! The policies, which mirror the C++ types of the same names. Cargo features say what is compiled
//! in; these types say what a world uses.

mod sealed {
    pub trait Sealed: Send + Sync + 'static {}
}

/// Whether peers on the same host are reached by load and store.
pub trait IpcPolicy: sealed::Sealed {
    /// Whether they are.
    const ENABLED: bool;
}

/// Whether peers are reached through a network.
pub trait NetworkPolicy: sealed::Sealed {
    /// Whether they are.
    const ENABLED: bool;
}

macro_rules! policy {
    ($(#[$meta:meta])* $name:ident: $kind:ident = $enabled:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;
        impl sealed::Sealed for $name {}
        impl $kind for $name {
            const ENABLED: bool = $enabled;
        }
    };
}

#[cfg(feature = "ipc")]
policy!(
    /// Peers' heaps on the same host are mapped.
    IpcOn: IpcPolicy = true
);
policy!(
    /// No peer's heap is mapped.
    IpcOff: IpcPolicy = false
);
#[cfg(any(feature = "tcp", feature = "ib"))]
policy!(
    /// Peers whose heaps are not mapped are reached through a network.
    NetworkOn: NetworkPolicy = true
);
policy!(
    /// No peer is reached through a network.
    NetworkOff: NetworkPolicy = false
);

/// The IPC policy of [`init`](crate::init): on, if the `ipc` feature is.
#[cfg(feature = "ipc")]
pub type DefaultIpc = IpcOn;
/// The IPC policy of [`init`](crate::init): on, if the `ipc` feature is.
#[cfg(not(feature = "ipc"))]
pub type DefaultIpc = IpcOff;

/// The network policy of [`init`](crate::init): on, if the `tcp` or the `ib` feature is.
#[cfg(any(feature = "tcp", feature = "ib"))]
pub type DefaultNetwork = NetworkOn;
/// The network policy of [`init`](crate::init): on, if the `tcp` or the `ib` feature is.
#[cfg(not(any(feature = "tcp", feature = "ib")))]
pub type DefaultNetwork = NetworkOff;

/// A world's policies, for code that need not be generic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Policies {
    pub ipc: bool,
    pub network: bool,
}

impl Policies {
    pub fn of<I: IpcPolicy, N: NetworkPolicy>() -> Self {
        Self {
            ipc: I::ENABLED,
            network: N::ENABLED,
        }
    }
}

impl std::fmt::Display for Policies {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let word = |on| if on { "On" } else { "Off" };
        write!(
            formatter,
            "the policies <Ipc{}, Network{}>",
            word(self.ipc),
            word(self.network)
        )
    }
}
