//! Waiting for and testing this PE's variables. The host polls copies of them, so that it needs no
//! room on the GPU.

use std::hash::{BuildHasher, RandomState};

use crate::runtime::Spin;
use crate::{Cmp, Context, Error, Integer, IpcPolicy, NetworkPolicy, Result, SymSlice};

/// Conditions on several variables.
#[derive(Clone, Copy, Debug)]
pub struct WaitSet<'a, T> {
    variables: SymSlice<'a, T>,
    cmp: Cmp,
    values: Values<'a, T>,
    excluded: Option<&'a [bool]>,
}

#[derive(Clone, Copy, Debug)]
enum Values<'a, T> {
    Same(T),
    Each(&'a [T]),
}

impl<'a, T: Integer> WaitSet<'a, T> {
    /// Compares each variable with `value`.
    pub fn new(variables: impl Into<SymSlice<'a, T>>, cmp: Cmp, value: T) -> Self {
        Self {
            variables: variables.into(),
            cmp,
            values: Values::Same(value),
            excluded: None,
        }
    }

    /// Compares each variable with its own value.
    pub fn vector(variables: impl Into<SymSlice<'a, T>>, cmp: Cmp, values: &'a [T]) -> Self {
        Self {
            variables: variables.into(),
            cmp,
            values: Values::Each(values),
            excluded: None,
        }
    }

    /// Leaves out the variables whose flag is set.
    #[must_use]
    pub fn excluding(self, excluded: &'a [bool]) -> Self {
        Self {
            excluded: Some(excluded),
            ..self
        }
    }

    fn value(&self, index: usize) -> T {
        match self.values {
            Values::Same(value) => value,
            Values::Each(values) => values[index],
        }
    }

    fn included(&self) -> Result<Vec<usize>> {
        let len = self.variables.len();
        let values = if let Values::Each(values) = self.values {
            values.len()
        } else {
            len
        };
        for (what, count) in [
            ("values", values),
            ("flags", self.excluded.map_or(len, <[bool]>::len)),
        ] {
            if count != len {
                return Err(Error::Invalid(format!(
                    "a wait set has {len} variables, but {count} {what}"
                )));
            }
        }
        Ok((0..len)
            .filter(|&index| !self.excluded.is_some_and(|flags| flags[index]))
            .collect())
    }
}

fn holds<T: Integer>(left: T, cmp: Cmp, right: T) -> bool {
    match cmp {
        Cmp::Eq => left == right,
        Cmp::Ne => left != right,
        Cmp::Gt => left > right,
        Cmp::Ge => left >= right,
        Cmp::Lt => left < right,
        Cmp::Le => left <= right,
    }
}

/// A random choice, so that repeated `any` calls starve no entry.
fn pick(indices: Vec<usize>) -> Option<usize> {
    indices
        .get(RandomState::new().hash_one(()) as usize % indices.len().max(1))
        .copied()
}

/// When polling ends.
#[derive(Clone, Copy, PartialEq)]
enum Until {
    Once,
    Some,
    All,
}

/// Success acquires: what was written before the awaited update is visible after it.
impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Waits until `variable cmp value`, and returns the value that met the condition. The
    /// variable may be a signal.
    pub fn wait_until<'a, T: Integer>(
        &self,
        variable: impl Into<SymSlice<'a, T>>,
        cmp: Cmp,
        value: T,
    ) -> Result<T> {
        let offset = self.runtime.prefix(variable, 1)?.offset;
        let mut spin = Spin::default();
        loop {
            let seen = self.observe(offset)?;
            if holds(seen, cmp, value) {
                return Ok(seen);
            }
            spin.again(&self.runtime.watch, offset, &value, &seen)?;
        }
    }

    /// Whether `variable cmp value` now.
    pub fn test<'a, T: Integer>(
        &self,
        variable: impl Into<SymSlice<'a, T>>,
        cmp: Cmp,
        value: T,
    ) -> Result<bool> {
        self.test_all(WaitSet::new(variable.into().at(0), cmp, value))
    }

    /// Waits until each condition has been met.
    pub fn wait_until_all<T: Integer>(&self, set: WaitSet<'_, T>) -> Result<()> {
        self.poll(set, Until::All).map(drop)
    }

    /// Waits for one condition, and returns its index; `None` at once for an empty set.
    pub fn wait_until_any<T: Integer>(&self, set: WaitSet<'_, T>) -> Result<Option<usize>> {
        self.wait_until_some(set).map(pick)
    }

    /// Waits for one condition, and returns the indices of all that are met; none at once for an
    /// empty set.
    pub fn wait_until_some<T: Integer>(&self, set: WaitSet<'_, T>) -> Result<Vec<usize>> {
        Ok(self.poll(set, Until::Some)?.0)
    }

    /// Whether all conditions are met now.
    pub fn test_all<T: Integer>(&self, set: WaitSet<'_, T>) -> Result<bool> {
        Ok(self.poll(set, Until::Once)?.1.is_empty())
    }

    /// The index of a condition that is met now.
    pub fn test_any<T: Integer>(&self, set: WaitSet<'_, T>) -> Result<Option<usize>> {
        self.test_some(set).map(pick)
    }

    /// The indices of the conditions that are met now.
    pub fn test_some<T: Integer>(&self, set: WaitSet<'_, T>) -> Result<Vec<usize>> {
        Ok(self.poll(set, Until::Once)?.0)
    }

    /// This PE's word at a checked offset.
    pub(super) fn observe<T: Integer>(&self, offset: usize) -> Result<T> {
        let mut word = T::zeroed();
        self.runtime.read(
            self.runtime.my_pe(),
            offset,
            bytemuck::bytes_of_mut(&mut word),
        )?;
        Ok(word)
    }

    /// The indices that the last poll found met, and those still unmet.
    fn poll<T: Integer>(
        &self,
        set: WaitSet<'_, T>,
        until: Until,
    ) -> Result<(Vec<usize>, Vec<usize>)> {
        let offset = self.runtime.span(set.variables)?.offset;
        let mut unmet = set.included()?;
        let mut seen: Vec<T> = bytemuck::zeroed_vec(set.variables.len());
        let mut spin = Spin::default();
        loop {
            self.runtime
                .read_words(offset, bytemuck::cast_slice_mut(&mut seen), size_of::<T>())?;
            let met: Vec<_> = unmet
                .extract_if(.., |&mut index| {
                    holds(seen[index], set.cmp, set.value(index))
                })
                .collect();
            if unmet.is_empty() || (until != Until::All && !met.is_empty()) {
                return Ok((met, unmet));
            }
            if until == Until::Once {
                // The caller probably polls, and the PE that it waits for may need this core.
                std::thread::yield_now();
                return Ok((met, unmet));
            }
            let first = unmet[0];
            spin.again(
                &self.runtime.watch,
                offset + first * size_of::<T>(),
                &set.value(first),
                &seen[first],
            )?;
        }
    }
}
