//! A PE's tokens, their choices of experts, and what the rounds must make of them.

use clap::ValueEnum;
use rocshmem::{Pod, Zeroable, bf16};

/// Weights are multiples of its inverse that add up to 1. Their products with a `bf16` are exact,
/// so the result does not depend on whether a device fuses multiplication and addition.
pub const WEIGHT_UNITS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Skew {
    /// Tokens choose at random, and differently in each round
    None,
    /// Every choice of every token is the last expert
    OneExpert,
    /// PE 0 has no tokens, and later PEs have more and more
    Uneven,
}

/// `Choice` in exchange.hpp.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Choice {
    expert: u32,
    weight: f32,
}

#[derive(Clone, Copy)]
pub struct Model {
    pub most_tokens: u32,
    pub hidden: u32,
    pub experts: u32,
    pub top_k: u32,
    pub skew: Skew,
}

pub struct Batch {
    pub tokens: Vec<bf16>,
    pub choices: Vec<Choice>,
}

impl Model {
    /// What each round adds to every chosen expert.
    pub fn drift(&self) -> u32 {
        if self.skew == Skew::OneExpert { 0 } else { 37 }
    }

    pub fn batch(&self, pe: usize, n_pes: usize) -> Batch {
        let count = match self.skew {
            Skew::Uneven => self.most_tokens as usize * pe / (n_pes - 1).max(1),
            _ => self.most_tokens as usize,
        };
        let mut random = fastrand::Rng::with_seed(pe as u64);
        let mut choices = Vec::new();
        for _ in 0..count {
            let mut units = vec![1; self.top_k as usize];
            for _ in self.top_k..WEIGHT_UNITS {
                units[random.usize(..self.top_k as usize)] += 1;
            }
            let experts = match self.skew {
                Skew::OneExpert => vec![self.experts - 1; units.len()],
                _ => random.choose_multiple(0..self.experts, units.len()),
            };
            choices.extend(
                experts
                    .into_iter()
                    .zip(units)
                    .map(|(expert, units)| Choice {
                        expert,
                        weight: units as f32 / WEIGHT_UNITS as f32,
                    }),
            );
        }
        let value = |_| bf16::from_f32(random.f32() * 8.0 - 4.0);
        let tokens = (0..count * self.hidden as usize).map(value).collect();
        Batch { tokens, choices }
    }

    /// The tokens after that many rounds, computed without moving any.
    pub fn reference(&self, batch: &Batch, rounds: u32) -> Vec<bf16> {
        let mut tokens = batch.tokens.clone();
        let mut sums = vec![0.0_f32; self.hidden as usize];
        let choices = batch.choices.chunks(self.top_k as usize);
        for (token, choices) in tokens.chunks_mut(sums.len()).zip(choices) {
            for round in 1..=rounds {
                for choice in choices {
                    let drifted = choice.expert + round % self.experts * self.drift();
                    let bias = bias(drifted % self.experts);
                    for (sum, value) in sums.iter_mut().zip(&*token) {
                        *sum += choice.weight * bf16::from_f32(bias - value.to_f32()).to_f32();
                    }
                }
                for (value, sum) in token.iter_mut().zip(&mut sums) {
                    *value = bf16::from_f32(std::mem::take(sum));
                }
            }
        }
        tokens
    }
}

/// An expert subtracts the token from this. That changes every value in every round, and neither
/// grows nor forgets an error.
fn bias(expert: u32) -> f32 {
    ((expert % 17) as f32 - 8.0) / 16.0
}
