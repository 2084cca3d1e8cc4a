//! A model of the collectives: what one member's memory holds before a call, and after it.

use std::ops::Range;

use rocshmem::{Portion, ReduceOp};

use super::numbers::Number;
use crate::harness::{GUARD, noise};

/// As in `steps.hpp`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A sync, a put to the next member, and a barrier.
    Barrier,
    Broadcast,
    Fcollect,
    Collect,
    Alltoall,
    Alltoalls,
    Alltoallv,
    Reduce,
    ReduceScatter,
    InclusiveScan,
    ExclusiveScan,
}
pub const DEST_STRIDE: usize = 2;
pub const SOURCE_STRIDE: usize = 3;

use Kind::*;

impl Kind {
    pub const TRANSFERS: [Self; 7] = [
        Barrier, Broadcast, Fcollect, Collect, Alltoall, Alltoalls, Alltoallv,
    ];
    pub const REDUCTIONS: [Self; 4] = [Reduce, ReduceScatter, InclusiveScan, ExclusiveScan];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::TRANSFERS.into_iter().chain(Self::REDUCTIONS)
    }

    pub fn placements(self) -> &'static [Placement] {
        use Placement::*;
        match self {
            Broadcast | Reduce | InclusiveScan | ExclusiveScan => &[Apart, SameStart],
            Fcollect => &[Apart, OwnPiece],
            ReduceScatter => &[Apart, SameStart, OwnPiece],
            _ => &[Apart],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Apart,
    SameStart,
    /// The smaller buffer is the member's own piece of the larger.
    OwnPiece,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    /// Elements for, or from, each member. Uneven collectives move none, this or twice this.
    pub count: usize,
    pub op: ReduceOp,
    pub placement: Placement,
    /// The elements by which destination and source miss a 16-byte boundary.
    pub skews: (usize, usize),
    pub root: usize,
    pub late_member: Option<usize>,
    /// A collect's destination is this much longer than its result.
    pub spare: isize,
    /// How often a kernel makes the call.
    pub repeats: usize,
}

impl Case {
    pub fn new(kind: Kind, count: usize) -> Self {
        Self {
            kind,
            count,
            op: ReduceOp::Sum,
            placement: Placement::Apart,
            skews: (0, 0),
            root: 0,
            late_member: None,
            spare: 0,
            repeats: 1,
        }
    }

    /// What member `from` sends member `to` in an alltoallv, and to member 0 in a collect.
    fn uneven_count(&self, from: usize, to: usize) -> usize {
        self.count * ((from + 2 * to + 1) % 3)
    }

    /// The room for one portion of an alltoallv.
    fn portion_room(&self) -> usize {
        2 * self.count + 1
    }

    fn portion(&self, me: usize, peer: usize, n: usize) -> Portion {
        Portion {
            dest_offset: ((n - 1 - peer) * self.portion_room() + me % 2) as u64,
            dest_count: self.uneven_count(peer, me) as u64,
            source_offset: (peer * self.portion_room()) as u64,
            source_count: self.uneven_count(me, peer) as u64,
        }
    }

    pub fn collected(&self, n: usize) -> usize {
        (0..n).map(|member| self.uneven_count(member, 0)).sum()
    }

    /// The lengths of the destination and of the longest source.
    pub fn lengths(&self, n: usize) -> (usize, usize) {
        let (one, all) = (self.count, self.count * n);
        match self.kind {
            Barrier | Broadcast | Reduce | InclusiveScan | ExclusiveScan => (one, one),
            Fcollect => (all, one),
            Collect => (self.collected(n).saturating_add_signed(self.spare), 2 * one),
            Alltoall => (all, all),
            Alltoalls => (all * DEST_STRIDE, all * SOURCE_STRIDE),
            Alltoallv => (n * self.portion_room(), n * self.portion_room()),
            ReduceScatter => (one, all),
        }
    }
}

/// Sources repeat after this many elements, which keeps the model fast. It is a prime, so no
/// likely shift hides behind it.
const PERIOD: usize = 127;
/// Elements of guard, which keep any type's alignment to 16 bytes.
const MARGIN: usize = 32;

/// `range` of the endless repetition of `period`.
fn repeated<T: Copy>(period: &[T], range: Range<usize>) -> Vec<T> {
    let start = range.start % PERIOD;
    period.repeat(range.len() / PERIOD + 2)[start..][..range.len()].to_vec()
}

/// One member's part in a case. Ranges are of the images.
pub struct Script<T> {
    pub case: Case,
    pub me: usize,
    pub n: usize,
    pub dest: Range<usize>,
    pub source: Range<usize>,
    pub portions: Vec<Portion>,
    pub before: Vec<T>,
    pub after: Vec<T>,
}

impl<T: Number> Script<T> {
    /// Calls that use the same memory need different `round`s.
    pub fn new(case: Case, me: usize, n: usize, round: usize) -> Self {
        let (dest_len, source_room) = case.lengths(n);
        let dest = MARGIN + case.skews.0;
        let beyond = (dest + dest_len + MARGIN).next_multiple_of(MARGIN) + case.skews.1;
        let (dest, source) = match (case.placement, case.kind) {
            (Placement::Apart, _) => (dest, beyond),
            (Placement::SameStart, _) => (dest, dest),
            (Placement::OwnPiece, Fcollect) => (dest, dest + me * case.count),
            (Placement::OwnPiece, _) => (dest + me * case.count, dest),
        };
        let source_len = match case.kind {
            Collect => case.uneven_count(me, 0),
            _ => source_room,
        };
        let periods = Vec::from_iter((0..n).map(|member| {
            let bits = noise::<u64>(member, 0, round, PERIOD).into_iter();
            Vec::from_iter(bits.map(|bits| T::operand(case.op, bits)))
        }));

        let guard: T = bytemuck::pod_read_unaligned(&[GUARD; 8][..size_of::<T>()]);
        let mut before = [guard].repeat((beyond + source_room + MARGIN).next_multiple_of(MARGIN));
        before[source..][..source_len].copy_from_slice(&repeated(&periods[me], 0..source_len));
        let mut script = Self {
            case,
            me,
            n,
            dest: dest..dest + dest_len,
            source: source..source + source_len,
            portions: Vec::from_iter((0..n).map(|peer| case.portion(me, peer, n))),
            after: before.clone(),
            before,
        };
        for (offset, values) in script.deliveries(&periods) {
            script.after[dest + offset..][..values.len()].copy_from_slice(&values);
        }
        script
    }

    /// What the call writes, and where in the destination.
    fn deliveries(&self, periods: &[Vec<T>]) -> Vec<(usize, Vec<T>)> {
        let Self { case, me, n, .. } = *self;
        let count = case.count;
        let part = |member: usize, start, len| repeated(&periods[member], start..start + len);
        let combined = |members: usize, start| {
            let column = |at| periods[..members].iter().map(move |period| period[at]);
            let period = Vec::from_iter((0..PERIOD).map(|at| T::fold(case.op, column(at))));
            vec![(0, repeated(&period, start..start + count))]
        };
        let from_each = |delivery: &dyn Fn(usize) -> _| Vec::from_iter((0..n).map(delivery));
        match case.kind {
            Barrier => vec![(0, part((me + n - 1) % n, 0, count))],
            Broadcast => vec![(0, part(case.root % n, 0, count))],
            Fcollect => from_each(&|from| (from * count, part(from, 0, count))),
            Collect => from_each(&|from| {
                (
                    case.collected(from),
                    part(from, 0, case.uneven_count(from, 0)),
                )
            }),
            Alltoall => from_each(&|from| (from * count, part(from, me * count, count))),
            Alltoalls => {
                let mut dest = self.before[self.dest.clone()].to_vec();
                for at in 0..n * count {
                    let source = (me * count + at % count) * SOURCE_STRIDE;
                    dest[at * DEST_STRIDE] = periods[at / count][source % PERIOD];
                }
                vec![(0, dest)]
            }
            Alltoallv => from_each(&|from| {
                let (start, len) = (me * case.portion_room(), case.uneven_count(from, me));
                (
                    self.portions[from].dest_offset as usize,
                    part(from, start, len),
                )
            }),
            Reduce => combined(n, 0),
            ReduceScatter => combined(n, me * count),
            InclusiveScan => combined(me + 1, 0),
            ExclusiveScan => combined(me, 0),
        }
    }

    /// What a call may spoil outside its destination.
    pub fn used_up(&self) -> Range<usize> {
        let Self { case, me, .. } = *self;
        match (case.kind, case.placement) {
            (ReduceScatter, Placement::SameStart) if me > 0 => {
                let start = self.source.start + me * case.count;
                start..start + case.count
            }
            _ => 0..0,
        }
    }

    pub fn is_late(&self) -> bool {
        self.case.late_member == Some(self.me)
    }
}

/// Each kind at each count in each placement. Skews, roots and late members take turns.
pub fn cases(kinds: impl IntoIterator<Item = Kind>, counts: &[usize], n: usize) -> Vec<Case> {
    let mut cases = Vec::new();
    for kind in kinds {
        for &count in counts {
            cases.extend(kind.placements().iter().map(|&placement| Case {
                placement,
                ..Case::new(kind, count)
            }));
        }
    }
    vary(&mut cases, n, 0);
    cases
}

/// Each `turn` gives a case other skews, another root and another late member.
pub fn vary(cases: &mut [Case], n: usize, turn: usize) {
    const SKEWS: [(usize, usize); 5] = [(0, 0), (1, 1), (0, 3), (0, 0), (5, 2)];
    const LATE_ONCE_IN: usize = 7;
    for (case, turn) in cases.iter_mut().zip(turn..) {
        case.skews = SKEWS[turn % SKEWS.len()];
        case.root = turn / 2 % n;
        case.late_member = (turn % LATE_ONCE_IN == 0).then_some(turn / LATE_ONCE_IN % n);
        case.spare = turn as isize % 2;
    }
}
