//! Stream capture. A graph is its nodes' dependencies.

use std::collections::BTreeMap;
use std::slice;

use super::Cuda;
use crate::state::{Outcome, Refusal, alive, require};

/// For each node, those that it depends on.
pub(super) type Graph = BTreeMap<usize, Vec<usize>>;

/// The nodes that a capturing stream's next one depends on.
#[derive(Clone)]
pub(super) struct Frontier {
    graph: usize,
    nodes: Vec<usize>,
}

impl Frontier {
    pub fn join(&mut self, other: Self) -> Outcome {
        require(self.graph == other.graph, "two captures do not merge")?;
        self.nodes.extend(other.nodes);
        self.nodes.sort_unstable();
        self.nodes.dedup();
        Ok(())
    }
}

impl Cuda {
    fn frontier(&mut self, stream: usize) -> Outcome<&mut Frontier> {
        let capture = self.stream(stream)?.capture.as_mut();
        capture.ok_or(Refusal::Misuse("the stream is capturing"))
    }

    fn add_node(&mut self, graph: usize, after: &[usize]) -> Outcome<usize> {
        let node = self.new_handle();
        alive(self.graphs.get_mut(&graph))?.insert(node, Vec::new());
        for &earlier in after {
            self.add_edge(graph, earlier, node)?;
        }
        Ok(node)
    }

    fn add_edge(&mut self, graph: usize, from: usize, to: usize) -> Outcome {
        let graph = alive(self.graphs.get_mut(&graph))?;
        alive(graph.get(&from))?;
        let edges = alive(graph.get_mut(&to))?;
        require(!edges.contains(&from), "the dependency is new").map(|()| edges.push(from))
    }

    pub(super) fn capture_node(&mut self, stream: usize) -> Outcome {
        let Frontier { graph, nodes } = self.frontier(stream)?.clone();
        self.frontier(stream)?.nodes = vec![self.add_node(graph, &nodes)?];
        Ok(())
    }
}

/// # Safety
/// There are `count` nodes at `start`.
unsafe fn nodes(start: *const usize, count: usize) -> Vec<usize> {
    match count {
        0 => Vec::new(),
        // SAFETY: the caller has that many.
        _ => unsafe { slice::from_raw_parts(start, count) }.to_vec(),
    }
}

entry_points! {
    fn cuStreamBeginCapture_v2(state, stream: usize, _mode: u32) {
        let graph = state.cuda.new_handle();
        state.cuda.graphs.insert(graph, Graph::new());
        let earlier = state.cuda.stream(stream)?.capture.replace(Frontier { graph, nodes: Vec::new() });
        require(earlier.is_none(), "the stream is not capturing")?;
    }

    fn cuStreamEndCapture(state, stream: usize, graph: &mut usize) {
        *graph = state.cuda.frontier(stream)?.graph;
        for stream in state.cuda.streams.values_mut() {
            stream.capture.take_if(|capture| capture.graph == *graph);
        }
    }

    fn cuStreamIsCapturing(state, stream: usize, status: &mut u32) {
        *status = state.cuda.stream(stream)?.capture.is_some().into();
    }

    fn cuStreamGetCaptureInfo_v2(
        state, stream: usize, status: &mut u32, number: Option<&mut u64>, graph: Option<&mut usize>,
        last: Option<&mut *const usize>, count: Option<&mut usize>,
    ) {
        let capture = state.cuda.stream(stream)?.capture.as_ref();
        *status = capture.is_some().into();
        let Some(capture) = capture else { return Ok(()) };
        number.into_iter().for_each(|number| *number = capture.graph as u64);
        graph.into_iter().for_each(|graph| *graph = capture.graph);
        last.into_iter().for_each(|last| *last = capture.nodes.as_ptr());
        count.into_iter().for_each(|count| *count = capture.nodes.len());
    }

    fn cuGraphAddEventRecordNode(
        state, node: &mut usize, graph: usize, after: *const usize, count: usize, event: usize,
    ) {
        alive(state.cuda.events.get(&event))?;
        // SAFETY: the caller gives that many nodes.
        *node = state.cuda.add_node(graph, &unsafe { nodes(after, count) })?;
    }

    fn cuGraphAddDependencies(state, graph: usize, from: *const usize, to: *const usize, count: usize) {
        // SAFETY: the caller gives that many of both.
        let (from, to) = unsafe { (nodes(from, count), nodes(to, count)) };
        for (from, to) in from.into_iter().zip(to) {
            state.cuda.add_edge(graph, from, to)?;
        }
    }

    fn cuGraphNodeGetDependencies(state, node: usize, found: *mut usize, count: &mut usize) {
        let edges = alive(state.cuda.graphs.values().find_map(|graph| graph.get(&node)))?;
        if !found.is_null() {
            require(*count >= edges.len(), "there is room for the dependencies")?;
            // SAFETY: the caller has room for that many.
            unsafe { found.copy_from(edges.as_ptr(), edges.len()) };
        }
        *count = edges.len();
    }

    fn cuGraphRemoveDependencies(state, graph: usize, from: *const usize, to: *const usize, count: usize) {
        // SAFETY: the caller gives that many of both.
        let (from, to) = unsafe { (nodes(from, count), nodes(to, count)) };
        for (from, to) in from.into_iter().zip(to) {
            let edges = alive(alive(state.cuda.graphs.get_mut(&graph))?.get_mut(&to))?;
            edges.remove(alive(edges.iter().position(|&edge| edge == from))?);
        }
    }

    // Counts the graph's nodes, and those of them that depend on no other or that none depends on.
    fn double_graph_shape(state, graph: usize, shape: &mut [usize; 3]) {
        let graph = alive(state.cuda.graphs.get(&graph))?;
        let roots = graph.values().filter(|edges| edges.is_empty());
        let leaves = graph.keys().filter(|node| !graph.values().any(|edges| edges.contains(node)));
        *shape = [graph.len(), roots.count(), leaves.count()];
    }
}
