//! Settings whose value is one of a few keywords.

use std::fmt;

use crate::forms::Form;

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident {
        $(#[$first_doc:meta])* $first:ident = $first_word:literal,
        $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[$first_doc])* $first,
            $($(#[$variant_doc])* $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word,)*
                })
            }
        }

        impl Form for $name {
            type Value = Self;
            const ACCEPTED: &'static str = concat!("one of ", $first_word $(, ", ", $word)*);

            fn parse(text: &str) -> Option<Self> {
                match text.to_ascii_lowercase().as_str() {
                    $first_word => Some(Self::$first),
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }

            fn show(value: &Self) -> String {
                value.to_string()
            }
        }
    };
}

choice! {
    /// The back end that runs kernels.
    DeviceChoice {
        /// A GPU if there is one, and otherwise the CPU.
        Auto = "auto",
        /// An NVIDIA GPU.
        Cuda = "cuda",
        /// An AMD GPU.
        Hip = "hip",
        /// The CPU.
        Cpu = "cpu",
    }
}

choice! {
    /// Where the symmetric heap lives.
    HeapKind {
        /// The device's own memory.
        Device = "device",
        /// Host memory that kernels can reach.
        Host = "host",
    }
}

choice! {
    /// Who carries out atomics.
    AtomicsChoice {
        /// The fastest agent that is correct for the job.
        Auto = "auto",
        /// The service thread of the PE that owns the word.
        Service = "service",
    }
}

choice! {
    /// The engine that reaches PEs whose heaps are not mapped.
    NetChoice {
        /// Verbs if every PE can use it, and otherwise TCP.
        Auto = "auto",
        /// A proxy thread and sockets.
        Tcp = "tcp",
        /// A proxy thread and any RDMA NIC.
        Verbs = "verbs",
        /// An mlx5 NIC that reads the kernels' queues itself.
        Mlx5 = "mlx5",
    }
}
