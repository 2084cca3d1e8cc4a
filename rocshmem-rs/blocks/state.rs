//! The states of exchanges and halos. A call that a state does not allow does not compile.

use std::marker::PhantomData;

/// No round is under way.
#[derive(Debug)]
pub struct Idle;

/// The messages of a round of `T`s are being written.
#[derive(Debug)]
pub struct Filling<T>(PhantomData<T>);

/// The messages are on their way, and may be neither read nor written.
#[derive(Debug)]
pub struct Started<T>(PhantomData<T>);

/// The messages have left, or have arrived and may be read.
#[derive(Debug)]
pub struct Complete<T>(PhantomData<T>);
