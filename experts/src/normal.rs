//! The exchange for many tokens: a [layout](Normal::lay_out), a [plan](Normal::plan), and then any
//! number of dispatches and combines along its [`Route`].
//!
//! `L` is the experts on a member, and `R` the members.

use std::sync::Arc;

use rocshmem::{Argument, LocalSlice, Result, Stream, Team, World, bf16};

use crate::channels::{Channels, LINE, SLOT_GRAIN};
use crate::operands::{self, GROUP, NULL, array, optional, require, rows};
use crate::shared::{self, MOST_CHOICES, MOST_EXPERTS, MOST_THREADS, Packing, SUMMARY_HEAD, Terms};

const KERNELS: [&str; 4] = [
    "experts_layout",
    "experts_plan",
    "experts_dispatch",
    "experts_combine",
];
const MOST_CHANNELS: usize = 64;
/// With so many in the tokens of a combine's message, a GPU's cache holds most of the slots in use.
const CACHED_CHUNK_VALUES: usize = 16 << 10;
const MOST_CHUNK_TOKENS: usize = shared::MOST_CHUNK_TOKENS as usize;

/// Where a member's tokens go.
#[derive(Clone, Copy, Debug)]
pub struct Layout<'a> {
    /// This member's tokens.
    pub tokens: usize,
    /// The experts on all members together: up to 4,096.
    pub experts: usize,
    /// `[tokens, R]`: 1 if the token goes to that member, and otherwise 0.
    pub goes_to: LocalSlice<'a, u8>,
    /// How many of this member's choices name each expert.
    pub expert_counts: LocalSlice<'a, i32>,
}

/// What a plan and its first dispatch leave for later calls.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    /// Those of the layout.
    pub tokens: usize,
    /// The rows that the received arrays have room for. With too few, the job fails.
    pub rows: usize,
    /// `[tokens, R]`, from the plan.
    pub places: LocalSlice<'a, u32>,
    /// From the plan. [`Summary`] reads it.
    pub summary: LocalSlice<'a, u32>,
    /// A word for each row, which tells a combine where it goes. A dispatch fills it in.
    pub origins: LocalSlice<'a, u32>,
}

/// What a plan has found, for a host that waits for it.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    /// Each member's first row, and then the number of rows.
    pub starts: &'a [u32],
    /// The rows that choose each local expert.
    pub expert_counts: &'a [u32],
}

impl<'a> Summary<'a> {
    /// The words that it takes.
    pub fn len(members: usize, experts: usize) -> usize {
        SUMMARY_HEAD as usize + members + 1 + experts / members
    }

    /// # Panics
    /// There are too few words.
    pub fn of(words: &'a [u32], members: usize) -> Self {
        let (starts, expert_counts) = words[SUMMARY_HEAD as usize..].split_at(members + 1);
        Self {
            starts,
            expert_counts,
        }
    }
}

/// An array for each token, and the same for each received row.
pub type Pair<'a, T> = (LocalSlice<'a, T>, LocalSlice<'a, T>);

/// The choices that travel with a dispatch. Received ones count among the local experts, and those of
/// other members are -1, with the weight 0.
#[derive(Clone, Copy, Debug)]
pub struct Choices<'a> {
    /// The choices of a token: up to 32.
    pub top_k: usize,
    /// Those of the layout.
    pub experts: usize,
    /// `top_k` each.
    pub choices: Pair<'a, i64>,
    /// `top_k` each.
    pub weights: Pair<'a, f32>,
}

/// The arguments of [`Normal::dispatch`].
#[derive(Clone, Copy, Debug)]
pub struct Dispatch<'a> {
    /// The values in a token: a multiple of 128.
    pub hidden: usize,
    /// `hidden` each: bfloat16s, or FP8s if there are scales.
    pub values: Pair<'a, u8>,
    /// The words of a token's scales, up to `hidden / 128`, and so many each.
    pub scales: Option<(usize, Pair<'a, u32>)>,
    /// On all members or on none, as are the scales.
    pub choices: Option<Choices<'a>>,
}

/// The arguments of [`Normal::combine`].
#[derive(Clone, Copy, Debug)]
pub struct Combine<'a> {
    /// The values in a token: a multiple of 128.
    pub hidden: usize,
    /// `hidden` each. Here the rows' are read, and the tokens' get their sums.
    pub values: Pair<'a, bf16>,
    /// Top-k, and so many each, which are summed likewise.
    pub weights: Option<(usize, Pair<'a, f32>)>,
    /// `[tokens, hidden]`, to add to the sums.
    pub biases: [Option<LocalSlice<'a, bf16>>; 2],
}

/// A team's buffers for normal calls. Each call takes a limit on its multiprocessors, which is the
/// same on all members.
pub struct Normal(Channels);

impl Normal {
    /// The bytes that suit calls of that hidden size, on any hosts. A quarter suffices.
    ///
    /// # Errors
    /// The hidden size is out of range.
    pub fn bytes_for(hidden: usize, members: usize) -> Result<usize> {
        operands::hidden(hidden)?;
        let record_words = members + 2 * MOST_CHOICES as usize + hidden / GROUP;
        let token = Packing::of(0, 1, record_words, 2 * hidden).1 * members;
        let slot_bytes = token.max(plan_bytes(members, MOST_EXPERTS as usize)) * MOST_CHUNK_TOKENS;
        Ok(2 * MOST_CHANNELS * slot_bytes.next_multiple_of(SLOT_GRAIN))
    }

    /// Takes `bytes` of the heap. Collective over the world, whose PEs each give a team of their own.
    ///
    /// # Errors
    /// The PEs' bytes differ, the heap is full, or a team is invalid or has over 512 members.
    pub fn new(world: &World, team: impl Into<Arc<Team>>, bytes: usize) -> Result<Self> {
        Channels::new(world, team.into(), bytes, MOST_CHANNELS, &KERNELS).map(Self)
    }

    /// Fills in `layout` from `[tokens, top_k]` choices, and `member_counts` with the tokens that go
    /// to each member. It involves no other member.
    pub fn lay_out(
        &self,
        stream: &Stream,
        (top_k, choices): (usize, LocalSlice<'_, i64>),
        layout: &Layout<'_>,
        member_counts: LocalSlice<'_, i32>,
    ) -> Result<()> {
        let (terms, tokens, [goes_to, expert_counts]) = self.check_layout(layout)?;
        let terms = Terms {
            top_k: operands::top_k(top_k)?,
            ..terms
        };
        let arguments = [
            array("topk_idx", &choices, layout.tokens * top_k)?,
            goes_to,
            array("num_tokens_per_rank", &member_counts, self.0.members())?,
            expert_counts,
        ];
        // SAFETY: these are its parameters, and their sizes have been checked.
        unsafe { (self.0).launch(stream, 0, (terms, Packing::default(), tokens), &arguments) }
    }

    /// Tells the members what they will get, and fills in a route's `places` and `summary`.
    pub fn plan(
        &self,
        stream: &Stream,
        layout: &Layout<'_>,
        places: LocalSlice<'_, u32>,
        summary: LocalSlice<'_, u32>,
    ) -> Result<()> {
        let (terms, tokens, [goes_to, expert_counts]) = self.check_layout(layout)?;
        let members = self.0.members();
        self.0.require_room(plan_bytes(members, layout.experts))?;
        let arguments = [
            goes_to,
            expert_counts,
            array("the places", &places, layout.tokens * members)?,
            array(
                "the summary",
                &summary,
                Summary::len(members, layout.experts),
            )?,
        ];
        // SAFETY: these are its parameters, and their sizes have been checked.
        unsafe { (self.0).launch(stream, 1, (terms, Packing::default(), tokens), &arguments) }
    }

    /// Refuses what a dispatch of such tokens would, so that a caller can know before its plan.
    pub fn check_dispatch(
        &self,
        hidden: usize,
        scale_words: Option<usize>,
        top_k: Option<usize>,
    ) -> Result<()> {
        self.pack_dispatch(hidden, scale_words, top_k).map(drop)
    }

    /// Sends each token to its members. Rows are in the order of their members, and then of the
    /// tokens there. Those that are left over choose no expert.
    pub fn dispatch(
        &self,
        stream: &Stream,
        route: &Route<'_>,
        call: &Dispatch<'_>,
        multiprocessors: usize,
    ) -> Result<()> {
        let mut terms = self.terms(shared::DISPATCH, call.hidden, multiprocessors)?;
        let (choices, scales) = (call.choices.as_ref(), call.scales.as_ref());
        let (groups, top_k) = (scales.map(|it| it.0), choices.map(|it| it.top_k));
        let packing = self.pack_dispatch(call.hidden, groups, top_k)?;
        let (groups, top_k) = (groups.unwrap_or(0), top_k.unwrap_or(0));
        (terms.format, terms.top_k) = (groups as u32, top_k as u32);
        if let Some(choices) = choices {
            terms.experts = operands::experts(choices.experts, self.0.members())?;
        }
        let (tokens, rows, [places, summary, origins]) = self.check_route(route)?;
        let values = route.rows_of(&call.values, packing.row_bytes as usize)?;
        let scales = route.arrays_of("the scales", scales.map(|it| &it.1), groups)?;
        let weights = route.arrays_of("topk_weights", choices.map(|it| &it.weights), top_k)?;
        let choices = route.arrays_of("topk_idx", choices.map(|it| &it.choices), top_k)?;
        let side = |side: usize| [values[side], scales[side], choices[side], weights[side]];
        let arguments = [[&rows, places, summary, origins], side(0), side(1)];
        // SAFETY: these are its parameters, and their sizes have been checked.
        unsafe {
            (self.0).launch(
                stream,
                2,
                (terms, packing, tokens),
                arguments.as_flattened(),
            )
        }
    }

    /// Brings the rows back, and adds each token's as `f32`s, in the members' order.
    pub fn combine(
        &self,
        stream: &Stream,
        route: &Route<'_>,
        call: &Combine<'_>,
        multiprocessors: usize,
    ) -> Result<()> {
        let mut terms = self.terms(shared::COMBINE, call.hidden, multiprocessors)?;
        if let Some((top_k, _)) = call.weights {
            terms.top_k = operands::top_k(top_k)?;
        }
        let top_k = terms.top_k as usize;
        let members = self.0.members();
        // The kernel lists each token's members and biases, for at least one message.
        let mut most = (MOST_THREADS as usize / (members + 2)).min(MOST_CHUNK_TOKENS);
        if self.0.is_one_node() {
            most = most.min((CACHED_CHUNK_VALUES / call.hidden).max(1));
        }
        let packing = self.largest_chunk(most, |tokens| {
            let (packing, bytes) = Packing::of(0, tokens * members, top_k, 2 * call.hidden);
            let chunk_tokens = tokens as u32;
            (
                Packing {
                    chunk_tokens,
                    ..packing
                },
                // A message has half a slot.
                2 * bytes.next_multiple_of(LINE),
            )
        })?;
        let (tokens, room, [places, summary, origins]) = self.check_route(route)?;
        let [out, x] = route.rows_of(&call.values, call.hidden)?;
        let weights = call.weights.as_ref().map(|weights| &weights.1);
        let [out_weights, weights] = route.arrays_of("topk_weights", weights, top_k)?;
        let [bias, other_bias] = call.biases.each_ref().map(|bias| match bias {
            Some(bias) => rows("a bias", bias, route.tokens * call.hidden),
            None => Ok(NULL),
        });
        let arguments = [
            &room,
            places,
            summary,
            origins,
            x,
            weights,
            out,
            out_weights,
            bias?,
            other_bias?,
        ];
        // SAFETY: these are its parameters, and their sizes have been checked.
        unsafe { (self.0).launch(stream, 3, (terms, packing, tokens), &arguments) }
    }

    fn terms(&self, call: u32, hidden: usize, multiprocessors: usize) -> Result<Terms> {
        require!(
            multiprocessors > 0,
            "a call needs at least one multiprocessor"
        );
        Ok(Terms {
            call,
            hidden: operands::hidden(hidden)?,
            blocks: multiprocessors.min(self.0.count) as u32,
            ..Terms::default()
        })
    }

    fn pack_dispatch(
        &self,
        hidden: usize,
        scale_words: Option<usize>,
        top_k: Option<usize>,
    ) -> Result<Packing> {
        let groups = operands::hidden(hidden)? as usize / GROUP;
        require!(
            scale_words.is_none_or(|words| (1..=groups).contains(&words)),
            "a token's scales must have from 1 to {groups} words"
        );
        let top_k = top_k.map_or(Ok(0), operands::top_k)? as usize;
        let record_words = self.0.members() + 2 * top_k + scale_words.unwrap_or(0);
        let row_bytes = scale_words.map_or(2 * hidden, |_| hidden);
        self.largest_chunk(MOST_CHUNK_TOKENS, |tokens| {
            let (packing, area_bytes) = Packing::of(0, tokens, record_words, row_bytes);
            (packing, area_bytes * self.0.areas)
        })
    }

    /// `pack` gives the packing and the slot's bytes for so many tokens.
    fn largest_chunk(
        &self,
        most: usize,
        pack: impl Fn(usize) -> (Packing, usize),
    ) -> Result<Packing> {
        let mut choices = (1..=most).rev().map(&pack);
        let largest = choices.find(|&(_, bytes)| self.0.has_room(bytes));
        let (packing, bytes) = largest.unwrap_or_else(|| pack(1));
        self.0.require_room(bytes).map(|()| packing)
    }

    fn check_layout<'a>(
        &self,
        layout: &'a Layout<'_>,
    ) -> Result<(Terms, u32, [&'a dyn Argument; 2])> {
        let (members, tokens) = (self.0.members(), operands::tokens(layout.tokens)?);
        let terms = Terms {
            call: shared::PLAN,
            experts: operands::experts(layout.experts, members)?,
            blocks: 1,
            ..Terms::default()
        };
        let arrays = [
            array("is_token_in_rank", &layout.goes_to, layout.tokens * members)?,
            array(
                "num_tokens_per_expert",
                &layout.expert_counts,
                layout.experts,
            )?,
        ];
        Ok((terms, tokens, arrays))
    }

    /// With its tokens and rows.
    fn check_route<'a>(&self, route: &'a Route<'_>) -> Result<(u32, u32, [&'a dyn Argument; 3])> {
        let (members, tokens) = (self.0.members(), operands::tokens(route.tokens)?);
        require!(route.rows < 1 << 31, "{} rows are too many", route.rows);
        let arrays = [
            array("the places", &route.places, route.tokens * members)?,
            array("the summary", &route.summary, Summary::len(members, 0))?,
            array("the origins", &route.origins, route.rows)?,
        ];
        Ok((tokens, route.rows as u32, arrays))
    }
}

impl Route<'_> {
    /// Checks that each token and each row has `width` elements.
    fn rows_of<'a, T: rocshmem::Pod>(
        &self,
        pair: &'a Pair<'_, T>,
        width: usize,
    ) -> Result<[&'a dyn Argument; 2]> {
        Ok([
            rows("the array of tokens", &pair.0, self.tokens * width)?,
            rows("the array of rows", &pair.1, self.rows * width)?,
        ])
    }

    /// The same for arrays that a call may lack.
    fn arrays_of<'a, T: rocshmem::Pod>(
        &self,
        name: &str,
        pair: Option<&'a Pair<'_, T>>,
        width: usize,
    ) -> Result<[&'a dyn Argument; 2]> {
        Ok([
            optional(name, pair.map(|pair| &pair.0), self.tokens * width)?,
            optional(name, pair.map(|pair| &pair.1), self.rows * width)?,
        ])
    }
}

/// Those of a slot in a plan.
fn plan_bytes(members: usize, experts: usize) -> usize {
    4 * (2 * members + experts)
}
