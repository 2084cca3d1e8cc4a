//! A random graph, its parts, and the search on one processor.

use std::collections::VecDeque;

pub const UNREACHED: u32 = u32::MAX;

/// Each vertex's neighbours.
pub struct Graph(Vec<Vec<u32>>);

/// One PE's vertices, in compressed sparse rows.
pub struct Part {
    pub starts: Vec<u32>,
    pub targets: Vec<u32>,
}

impl Graph {
    /// An undirected graph in which the first vertices have far more edges than the last.
    pub fn random(vertices: u32, degree: u32, seed: u64) -> Self {
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut lists = vec![Vec::new(); vertices as usize];
        for _ in 0..u64::from(vertices) * u64::from(degree) / 2 {
            let from = chance.u32(..vertices);
            let to = (chance.f64().powi(3) * f64::from(vertices)) as u32;
            lists[from as usize].push(to);
            lists[to as usize].push(from);
        }
        Self(lists)
    }

    pub fn part(&self, pe: usize, n_pes: usize) -> Part {
        let (mut starts, mut targets) = (vec![0], Vec::new());
        for list in self.0.iter().skip(pe).step_by(n_pes) {
            targets.extend(list);
            starts.push(targets.len() as u32);
        }
        Part { starts, targets }
    }

    /// Each vertex's distance from `root`, and the edges that leave the vertices reached.
    pub fn search(&self, root: u32) -> (Vec<u32>, u64) {
        let mut distances = vec![UNREACHED; self.0.len()];
        distances[root as usize] = 0;
        let (mut queue, mut edges) = (VecDeque::from([root as usize]), 0);
        while let Some(vertex) = queue.pop_front() {
            for &target in &self.0[vertex] {
                edges += 1;
                if distances[target as usize] == UNREACHED {
                    distances[target as usize] = distances[vertex] + 1;
                    queue.push_back(target as usize);
                }
            }
        }
        (distances, edges)
    }
}
