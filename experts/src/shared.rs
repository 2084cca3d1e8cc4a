//! What the host and the kernels share. A test keeps `kernels/shared.hpp` equal to it.

macro_rules! shared {
    (
        constants { $($(#[$note:meta])* $constant:ident = $value:literal;)* }
        $($(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ident,)* })*
    ) => {
        $($(#[$note])* pub(crate) const $constant: u32 = $value;)*
        $(
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C)]
            pub(crate) struct $name { $($(#[$doc])* pub $field: $type,)* }
        )*

        #[cfg(test)]
        const CPP: &str = concat!(
            $("inline constexpr u32 ", stringify!($constant), " = ", $value, ";\n",)*
            $(
                "\nstruct ", stringify!($name), " {\n",
                $("  ", stringify!($type), " ", stringify!($field), ";\n",)*
                "};\n",
            )*
        );
    };
}

shared! {
    constants {
        MOST_MEMBERS = 512;
        MOST_EXPERTS = 4096;
        MOST_CHOICES = 32;
        MOST_THREADS = 1024;
        /// The most tokens in a normal call's message, which share the cost of its flags.
        MOST_CHUNK_TOKENS = 8;
        /// The values that share an FP8 scale.
        SCALE_GROUP = 128;

        /// The bits of a kernel's `steps`.
        SEND = 1;
        RECEIVE = 2;

        /// The values of `Terms::call`.
        PLAN = 0;
        DISPATCH = 1;
        COMBINE = 2;

        /// The values of `Terms::format` at low latency. In a normal call it is the words of scales.
        BF16 = 0;
        FP8 = 1;
        FP8_ROUNDED = 2;
        FP8_EXPONENTS = 3;

        /// The words of a route's summary that precede each member's first row.
        SUMMARY_HEAD = 2;
    }

    /// A PE's end of the channels, as addresses.
    struct Links {
        /// A `Member` for each.
        members: u64,
        /// `channel_words` for each channel. Two sets of `Terms` for each member follow, at `terms`.
        words: u64,
        terms: u64,
        /// Two slots of `slot_bytes` for each channel.
        slots: u64,
        slot_bytes: u64,
        channel_words: u32,
        nodes: u32,
    }

    /// How a PE and one member pass tokens.
    struct Member {
        node: u32,
        /// The member of the PE's node that has that member's tokens, and the area for them there.
        relay: u32,
        area: u32,
        /// The member's area for the PE's tokens if it is their relay on another node, or else 0.
        area_there: u32,
    }

    /// What all members of a call must agree on. What a call lacks is 0.
    struct Terms {
        call: u32,
        hidden: u32,
        top_k: u32,
        experts: u32,
        most_tokens: u32,
        format: u32,
        blocks: u32,
        /// The number of the message that made the call's route. Kernels fill it in.
        stamp: u32,
    }

    /// Where a chunk of tokens lies in a slot. In an area, records start at `records`, and rows at `rows`.
    struct Packing {
        chunk_tokens: u32,
        record_words: u32,
        row_bytes: u32,
        records: u32,
        rows: u32,
        area_bytes: u32,
    }
}

#[test]
fn the_header_is_current() {
    let expected = format!(
        "// The C++ form of src/shared.rs, which has the comments. Its test prints this text.\n\
         #pragma once\n\n\
         #include <rocshmem/device.hpp>\n\n\
         namespace rocshmem::experts {{\n\n\
         using u32 = uint32_t;\n\
         using u64 = uint64_t;\n\n\
         {CPP}\n\
         }}  // namespace rocshmem::experts\n"
    );
    let is_current = include_str!("../kernels/shared.hpp") == expected;
    assert!(is_current, "kernels/shared.hpp must be:\n{expected}");
}
