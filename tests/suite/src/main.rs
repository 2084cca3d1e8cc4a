//! The multi-process tests. `README.md` says how to run them and how to add one.

mod harness;

mod copies;
mod elements;
