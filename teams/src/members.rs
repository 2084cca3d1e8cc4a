//! Which PEs a team has, and in what order.

use std::sync::Arc;

/// Why a team cannot be split so.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSplit {
    /// The triplet names no PE, names one twice, or leaves the parent.
    #[error(
        "start {start}, stride {stride} and size {size} do not name distinct PEs of a team of {parent}"
    )]
    Triplet {
        /// The first member.
        start: usize,
        /// The distance between members.
        stride: isize,
        /// Their number.
        size: usize,
        /// The parent's size.
        parent: usize,
    },
    /// A row must have a PE.
    #[error("a 2-D split needs rows of at least one PE")]
    EmptyRow,
}

/// An ordered set of PEs, by their numbers in the world.
#[derive(Clone, Debug)]
pub struct Members(Repr);

#[derive(Clone, Debug)]
enum Repr {
    Strided(Triplet),
    Listed(Arc<[usize]>),
}

/// `size` PEs from `start`, `stride` apart. The stride is not 0.
#[derive(Clone, Debug)]
struct Triplet {
    start: usize,
    stride: isize,
    size: usize,
}

impl Members {
    /// All of `n_pes` PEs.
    pub fn world(n_pes: usize) -> Self {
        Self::strided(0, 1, n_pes)
    }

    /// A single member gets the stride 1, since it may have been given any, even 0.
    fn strided(start: usize, stride: isize, size: usize) -> Self {
        let stride = if size == 1 { 1 } else { stride };
        Self(Repr::Strided(Triplet {
            start,
            stride,
            size,
        }))
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        match &self.0 {
            Repr::Strided(pes) => pes.size,
            Repr::Listed(list) => list.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A member's number in the world.
    #[inline]
    pub fn world_pe(&self, member: usize) -> Option<usize> {
        match &self.0 {
            Repr::Strided(pes) => (member < pes.size)
                .then(|| pes.start.wrapping_add_signed(pes.stride * member as isize)),
            Repr::Listed(list) => list.get(member).copied(),
        }
    }

    /// The number in this team of a PE of the world.
    pub fn member(&self, world_pe: usize) -> Option<usize> {
        match &self.0 {
            Repr::Strided(pes) => {
                let distance = isize::try_from(world_pe).ok()? - pes.start as isize;
                let member = usize::try_from(distance / pes.stride).ok()?;
                (distance % pes.stride == 0 && member < pes.size).then_some(member)
            }
            Repr::Listed(list) => list.iter().position(|&pe| pe == world_pe),
        }
    }

    /// The number in `other` of a member of this team.
    pub fn translate(&self, member: usize, other: &Self) -> Option<usize> {
        other.member(self.world_pe(member)?)
    }

    /// The members' numbers in the world.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..).map_while(|member| self.world_pe(member))
    }

    /// `size` members from `start`, `stride` apart. A negative stride reverses the order.
    ///
    /// # Errors
    /// Those are not distinct members, or there are none.
    pub fn split_strided(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Self, BadSplit> {
        let last = start as i128 + stride as i128 * (size.min(self.len()) as i128 - 1);
        let is_inside = |member: i128| (0..self.len() as i128).contains(&member);
        if !(1..=self.len()).contains(&size)
            || !is_inside(start as i128)
            || !is_inside(last)
            || (stride == 0 && size > 1)
        {
            return Err(BadSplit::Triplet {
                start,
                stride,
                size,
                parent: self.len(),
            });
        }
        Ok(match &self.0 {
            Repr::Strided(parent) => {
                let first = self.world_pe(start).expect("it is inside");
                // It wraps only for a single member, whose stride does not count.
                Self::strided(first, parent.stride.wrapping_mul(stride), size)
            }
            Repr::Listed(list) => {
                let chosen = Self::strided(start, stride, size);
                chosen.iter().map(|member| list[member]).collect()
            }
        })
    }

    /// The row and the column of `member`, when the team is laid out in rows of `width`. The last
    /// row may be short, and a width beyond the team's size counts as that size.
    ///
    /// # Errors
    /// The width is 0.
    pub fn split_2d(&self, width: usize, member: usize) -> Result<(Self, Self), BadSplit> {
        if width == 0 {
            return Err(BadSplit::EmptyRow);
        }
        let width = width.min(self.len());
        let (column, row_start) = (member % width, member / width * width);
        let row = self.split_strided(row_start, 1, width.min(self.len() - row_start))?;
        let height = (self.len() - column).div_ceil(width);
        Ok((row, self.split_strided(column, width as isize, height)?))
    }

    /// The members that have `colour`, ordered by key and then as in this team. `choices` holds
    /// each member's colour, if it has one, and key.
    pub fn split_by_colour(&self, colour: u64, choices: &[(Option<u64>, i64)]) -> Self {
        let mut chosen = Vec::from_iter(self.iter().zip(choices));
        chosen.retain(|(_, choice)| choice.0 == Some(colour));
        chosen.sort_by_key(|(_, choice)| choice.1);
        chosen.into_iter().map(|(pe, _)| pe).collect()
    }
}

/// From distinct numbers in the world.
impl FromIterator<usize> for Members {
    fn from_iter<I: IntoIterator<Item = usize>>(pes: I) -> Self {
        Self(Repr::Listed(pes.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const WORLD: usize = 24;

    #[derive(Clone, Debug)]
    enum Split {
        Strided(usize, isize, usize),
        Grid(usize, Index, bool),
        Colour(Vec<(Option<u64>, i64)>),
    }

    fn split() -> impl Strategy<Value = Split> {
        let choice = (prop::option::of(0..2_u64), -2..2_i64);
        prop_oneof![
            4 => (0..WORLD, -4..5_isize, 0..9_usize).prop_map(|(start, stride, size)| Split::Strided(start, stride, size)),
            1 => any::<(usize, isize, usize)>().prop_map(|(start, stride, size)| Split::Strided(start % 3, stride, size % 3 + size / 2 * (start % 2))),
            2 => (0..WORLD + 4, any::<Index>(), any::<bool>()).prop_map(|(width, member, row)| Split::Grid(width, member, row)),
            2 => prop::collection::vec(choice, WORLD).prop_map(Split::Colour),
        ]
    }

    /// The same split of a plain list.
    fn model(list: &[usize], split: &Split) -> Option<Vec<usize>> {
        match split {
            &Split::Strided(start, stride, size) => {
                let mut chosen = Vec::new();
                for step in 0..size {
                    let pe = *list.get(
                        usize::try_from(start as i128 + stride as i128 * step as i128).ok()?,
                    )?;
                    if chosen.contains(&pe) {
                        return None;
                    }
                    chosen.push(pe);
                }
                Some(chosen).filter(|chosen| !chosen.is_empty())
            }
            Split::Grid(0, ..) => None,
            Split::Grid(width, member, is_row) => {
                let line = |index: usize| {
                    if *is_row {
                        index / width
                    } else {
                        index % width
                    }
                };
                let own = line(member.index(list.len()));
                Some(
                    (0..list.len())
                        .filter(|&index| line(index) == own)
                        .map(|index| list[index])
                        .collect(),
                )
            }
            Split::Colour(choices) => {
                let with_key =
                    |key| (0..list.len()).filter(move |&index| choices[index] == (Some(0), key));
                Some(
                    (-2..2)
                        .flat_map(with_key)
                        .map(|index| list[index])
                        .collect(),
                )
            }
        }
    }

    proptest! {
        #[test]
        fn nested_splits_match_a_plain_list(splits in prop::collection::vec(split(), 1..8)) {
            let (mut team, mut list) = (Members::world(WORLD), Vec::from_iter(0..WORLD));
            for split in splits {
                let child = match &split {
                    &Split::Strided(start, stride, size) => team.split_strided(start, stride, size).ok(),
                    Split::Grid(width, member, is_row) => {
                        team.split_2d(*width, member.index(list.len())).ok().map(|(row, column)| if *is_row { row } else { column })
                    }
                    Split::Colour(choices) => Some(team.split_by_colour(0, choices)),
                };
                let expected = model(&list, &split);
                prop_assert_eq!(child.as_ref().map(|child| Vec::from_iter(child.iter())), expected.clone());
                let Some((child, expected)) = child.zip(expected).filter(|(child, _)| !child.is_empty()) else { continue };
                for member in 0..WORLD + 2 {
                    let translated = list.get(member).and_then(|pe| expected.iter().position(|other| other == pe));
                    prop_assert_eq!(team.translate(member, &child), translated);
                }
                (team, list) = (child, expected);
            }
        }
    }
}
