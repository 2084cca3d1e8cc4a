//! The engines, and which of them this build has.

use std::net::IpAddr;

use rocshmem_bootstrap::{SharedKey, sockets};
use rocshmem_net::{Engine, Error, Result, Setup};
use rocshmem_settings::NetChoice;

use crate::Settings;

/// What a choice tries, in order. `auto` leaves out mlx5, which has not run on hardware.
pub(crate) fn candidates(choice: NetChoice) -> Vec<NetChoice> {
    match choice {
        NetChoice::Auto => vec![NetChoice::Verbs, NetChoice::Tcp],
        named => vec![named],
    }
}

fn missing(feature: &str) -> Error {
    Error::Local(format!(
        "this program was built without the `{feature}` feature"
    ))
}

/// What the engine would use on this host, or why it cannot.
pub(crate) fn describe(engine: NetChoice, settings: &Settings) -> Result<String> {
    match engine {
        #[cfg(feature = "ib")]
        NetChoice::Verbs => rocshmem_ib::describe_verbs(settings),
        #[cfg(feature = "ib")]
        NetChoice::Mlx5 => rocshmem_ib::describe_mlx5(settings),
        NetChoice::Tcp if cfg!(feature = "tcp") => Ok(match address(settings, false) {
            Ok(ip) => format!("sockets on {ip}, or on loopback within one host"),
            Err(error) => format!("sockets on loopback, within one host only: {error}"),
        }),
        NetChoice::Tcp => Err(missing("tcp")),
        _ => Err(missing("ib")),
    }
}

fn address(settings: &Settings, is_one_host: bool) -> Result<IpAddr> {
    if is_one_host {
        return Ok(sockets::LOOPBACK);
    }
    sockets::outward_ip(settings).map_err(|error| Error::Local(error.to_string()))
}

#[cfg_attr(
    not(feature = "tcp"),
    expect(unused_variables, reason = "only TCP takes a key and an address")
)]
pub(super) fn open(
    engine: NetChoice,
    setup: &Setup,
    key: SharedKey,
    is_one_host: bool,
) -> Result<Box<dyn Engine>> {
    match engine {
        #[cfg(feature = "ib")]
        NetChoice::Verbs => rocshmem_ib::open_verbs(setup),
        #[cfg(feature = "ib")]
        NetChoice::Mlx5 => rocshmem_ib::open_mlx5(setup),
        #[cfg(feature = "tcp")]
        NetChoice::Tcp => {
            rocshmem_net::tcp::open(setup, key, address(setup.settings, is_one_host)?)
        }
        #[cfg(not(feature = "tcp"))]
        NetChoice::Tcp => Err(missing("tcp")),
        _ => Err(missing("ib")),
    }
}
