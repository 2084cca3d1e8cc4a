//! The exchange for few tokens, in which the host never waits.
//!
//! `L` is the experts on a member, `R` the members, and `M` [`Sizes::most_tokens`].

use std::sync::Arc;

use rocshmem::{Argument, LocalSlice, Result, Stream, Team, World, bf16};

use crate::channels::{Channels, SLOT_GRAIN};
use crate::operands::{self, GROUP, array, optional, require, rows};
use crate::shared::{self, Packing, RECEIVE, SEND, Terms};

const KERNELS: [&str; 2] = [
    "_ZN7experts11low_latency8dispatchE",
    "_ZN7experts11low_latency7combineE",
];
const MOST_CHANNELS: usize = 128;

/// What all members give alike to a dispatch and its combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The most tokens that any member has.
    pub most_tokens: usize,
    /// The values in a token: a multiple of 128.
    pub hidden: usize,
    /// The choices of a token: up to 32.
    pub top_k: usize,
    /// The experts on all members together: up to 4,096.
    pub experts: usize,
}

impl Sizes {
    /// # Errors
    /// One is out of range for so many members.
    pub fn check(&self, members: usize) -> Result<()> {
        self.terms(members).map(drop)
    }

    /// The length of a route.
    pub fn route_len(&self, members: usize) -> usize {
        1 + self.most_tokens * self.top_k * (1 + members)
    }

    /// The rows that all of a member's experts have room for: `L * R * M`.
    pub fn rows(&self) -> usize {
        self.experts * self.most_tokens
    }

    fn terms(&self, members: usize) -> Result<Terms> {
        let terms = Terms {
            hidden: operands::hidden(self.hidden)?,
            top_k: operands::top_k(self.top_k)?,
            experts: operands::experts(self.experts, members)?,
            most_tokens: operands::tokens(self.most_tokens)?,
            ..Terms::default()
        };
        require!(
            (1..=1 << 16).contains(&self.most_tokens),
            "the most tokens of a rank are declared as {}, but must be from 1 to 65536",
            self.most_tokens
        );
        Ok(terms)
    }

    /// An area for `tokens` of them.
    fn dispatched(&self, tokens: usize, format: Format) -> (Packing, usize) {
        let (scales, row_bytes) = match format {
            Format::Bf16 => (0, 2 * self.hidden),
            _ => (self.hidden / GROUP, self.hidden),
        };
        Packing::of(4 * self.experts, tokens, 2 * self.top_k + scales, row_bytes)
    }

    /// A slot for the answers to `tokens` of them.
    fn answered(&self, tokens: usize) -> (Packing, usize) {
        let (packing, bytes) = Packing::of(0, tokens, 0, 2 * self.hidden);
        (packing, bytes * self.top_k)
    }
}

/// The form in which tokens arrive. With FP8, each 128 values whose largest magnitude is `a`, or 1e-4
/// if that is more, have the scale `a / 448`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Format {
    /// As they are.
    Bf16 = shared::BF16,
    /// e4m3, with `f32` scales.
    Fp8 = shared::FP8,
    /// The same, with scales that are rounded up to powers of two.
    Fp8Rounded = shared::FP8_ROUNDED,
    /// The same, with only their exponents, four in a word.
    Fp8Exponents = shared::FP8_EXPONENTS,
}

impl Format {
    /// The words of one row's scales.
    pub fn scale_words(self, hidden: usize) -> usize {
        match self {
            Self::Bf16 => 0,
            Self::Fp8 | Self::Fp8Rounded => hidden / GROUP,
            Self::Fp8Exponents => hidden.div_ceil(4 * GROUP),
        }
    }
}

/// The part of a call to queue. Up to two calls may have been sent and not received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Steps {
    /// Reads `x`, and waits for no member's tokens.
    Send = SEND,
    /// Completes the oldest call that has been sent, given the same arguments again.
    Receive = RECEIVE,
    /// Both, in one kernel.
    Both = SEND | RECEIVE,
}

/// The arguments of [`LowLatency::dispatch`].
#[derive(Clone, Copy, Debug)]
pub struct Dispatch<'a> {
    /// The same on all members, as is the format.
    pub sizes: Sizes,
    /// That of `out`.
    pub format: Format,
    /// This member's tokens.
    pub tokens: usize,
    /// `[tokens, hidden]`.
    pub x: LocalSlice<'a, bf16>,
    /// `[tokens, top_k]`.
    pub choices: LocalSlice<'a, i64>,
    /// Gets `[L, R * M, hidden]` values. An expert's rows are in the order of their members, and then
    /// of the choices there.
    pub out: LocalSlice<'a, u8>,
    /// With FP8, gets `[L, scale_words, R * M]`.
    pub scales: Option<LocalSlice<'a, u32>>,
    /// Gets the rows of each local expert.
    pub counts: LocalSlice<'a, i32>,
    /// Gets what the combine needs: [`Sizes::route_len`] words.
    pub route: LocalSlice<'a, u32>,
    /// The counts are added to it.
    pub total_counts: Option<LocalSlice<'a, i32>>,
    /// For each member, the clock cycles of the wait for it are added here.
    pub waited: Option<LocalSlice<'a, i64>>,
}

/// The arguments of [`LowLatency::combine`].
#[derive(Clone, Copy, Debug)]
pub struct Combine<'a> {
    /// Those of the dispatch, as are the tokens and the route.
    pub sizes: Sizes,
    /// This member's tokens.
    pub tokens: usize,
    /// The answers, in the places of the dispatch's rows. In the heap or a registered buffer, they
    /// reach the network without a copy.
    pub x: LocalSlice<'a, bf16>,
    /// Those of the dispatch. More of them may be -1.
    pub choices: LocalSlice<'a, i64>,
    /// `[tokens, top_k]`.
    pub weights: LocalSlice<'a, f32>,
    /// What the dispatch has left.
    pub route: LocalSlice<'a, u32>,
    /// Gets `[tokens, hidden]`.
    pub out: LocalSlice<'a, bf16>,
    /// As in a dispatch.
    pub waited: Option<LocalSlice<'a, i64>>,
}

/// A team's buffers for low-latency calls. `examples/moe` is a whole program.
pub struct LowLatency {
    channels: Channels,
    /// The calls that have been sent and not received.
    in_flight: usize,
}

impl LowLatency {
    /// The bytes that suffice for such calls with any routing, on any hosts.
    ///
    /// # Errors
    /// A size is out of range.
    pub fn bytes_for(sizes: &Sizes, members: usize) -> Result<usize> {
        sizes.check(members)?;
        let for_channels = |count: usize| {
            let tokens = sizes.most_tokens.div_ceil(count);
            let area = sizes.dispatched(tokens, Format::Bf16).1;
            let area = area.max(sizes.dispatched(tokens, Format::Fp8).1);
            2 * count
                * (area * members)
                    .max(sizes.answered(tokens).1)
                    .next_multiple_of(SLOT_GRAIN)
        };
        Ok((1..=MOST_CHANNELS).map(for_channels).fold(0, usize::max))
    }

    /// Takes `bytes` of the heap. Collective over the world, whose PEs each give a team of their own.
    ///
    /// # Errors
    /// The PEs' bytes differ, the heap is full, or a team is invalid or has over 512 members.
    pub fn new(world: &World, team: impl Into<Arc<Team>>, bytes: usize) -> Result<Self> {
        Ok(Self {
            channels: Channels::new(world, team.into(), bytes, MOST_CHANNELS, &KERNELS)?,
            in_flight: 0,
        })
    }

    /// Sends each token to its experts.
    pub fn dispatch(&mut self, stream: &Stream, steps: Steps, call: &Dispatch<'_>) -> Result<()> {
        let (sizes, members) = (call.sizes, self.channels.members());
        let (terms, chunk_tokens) = self.terms(&sizes, call.tokens)?;
        let terms = Terms {
            call: shared::DISPATCH,
            format: call.format as u32,
            ..terms
        };
        let (packing, area_bytes) = sizes.dispatched(chunk_tokens, call.format);
        self.channels
            .require_room(area_bytes * self.channels.areas)?;
        let (local_experts, scale_words) = (
            sizes.experts / members,
            call.format.scale_words(sizes.hidden),
        );
        require!(
            scale_words == 0 || call.scales.is_some(),
            "FP8 needs room for scales"
        );
        let arguments = [
            &(steps as u32),
            array("topk_idx", &call.choices, call.tokens * sizes.top_k)?,
            array("the route", &call.route, sizes.route_len(members))?,
            optional("the waits' statistics", call.waited.as_ref(), members)?,
            rows("x", &call.x, call.tokens * sizes.hidden)?,
            rows(
                "the output",
                &call.out,
                sizes.rows() * packing.row_bytes as usize,
            )?,
            optional(
                "the scales",
                call.scales.as_ref(),
                sizes.rows() * scale_words,
            )?,
            array("the counts", &call.counts, local_experts)?,
            optional(
                "the counts' statistics",
                call.total_counts.as_ref(),
                local_experts,
            )?,
        ];
        // SAFETY: these are its parameters, and their sizes have been checked.
        unsafe {
            self.launch(
                stream,
                steps,
                0,
                (terms, packing, call.tokens as u32),
                &arguments,
            )
        }
    }

    /// Brings the answers back, and adds each token's with their weights, as `f32`s.
    pub fn combine(&mut self, stream: &Stream, steps: Steps, call: &Combine<'_>) -> Result<()> {
        let (sizes, members) = (call.sizes, self.channels.members());
        let (terms, chunk_tokens) = self.terms(&sizes, call.tokens)?;
        let terms = Terms {
            call: shared::COMBINE,
            ..terms
        };
        let (packing, slot_bytes) = sizes.answered(chunk_tokens);
        self.channels.require_room(slot_bytes)?;
        let arguments = [
            &(steps as u32),
            array("topk_idx", &call.choices, call.tokens * sizes.top_k)?,
            array("the route", &call.route, sizes.route_len(members))?,
            optional("the waits' statistics", call.waited.as_ref(), members)?,
            rows("x", &call.x, sizes.rows() * sizes.hidden)?,
            rows("the output", &call.out, call.tokens * sizes.hidden)?,
            array("topk_weights", &call.weights, call.tokens * sizes.top_k)?,
        ];
        // SAFETY: these are its parameters, and their sizes have been checked.
        unsafe {
            self.launch(
                stream,
                steps,
                1,
                (terms, packing, call.tokens as u32),
                &arguments,
            )
        }
    }

    /// With the tokens of one channel.
    fn terms(&self, sizes: &Sizes, tokens: usize) -> Result<(Terms, usize)> {
        let (terms, most) = (sizes.terms(self.channels.members())?, sizes.most_tokens);
        require!(
            tokens <= most,
            "there are {tokens} tokens, but at most {most} have been declared"
        );
        let chunk_tokens = most.div_ceil(self.channels.count);
        let blocks = most.div_ceil(chunk_tokens) as u32;
        Ok((Terms { blocks, ..terms }, chunk_tokens))
    }

    /// # Safety
    /// As for [`Channels::launch`].
    unsafe fn launch(
        &mut self,
        stream: &Stream,
        steps: Steps,
        kernel: usize,
        sizes: (Terms, Packing, u32),
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let in_flight = match (steps, self.in_flight) {
            (Steps::Send, count @ 0..2) => Ok(count + 1),
            (Steps::Receive, count @ 1..) => Ok(count - 1),
            (Steps::Both, 0) => Ok(0),
            (Steps::Receive, _) => Err("no call is waiting to be received"),
            (_, 2) => Err("two results are in flight already: receive one before a third call"),
            _ => Err("an earlier call must be received before this one can be"),
        };
        let in_flight = in_flight.map_err(|problem| rocshmem::Error::Invalid(problem.into()))?;
        // SAFETY: the caller vouches for the arguments.
        unsafe { self.channels.launch(stream, kernel, sizes, arguments) }?;
        self.in_flight = in_flight;
        Ok(())
    }
}
