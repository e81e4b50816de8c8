//! How a plan becomes tasks: which splits go together, which locations are scanned, how many
//! reducers there are, and what is broadcast.
//!
//! A [`Layout`] is chosen once, for the workers that are there at the time, and then stored. Every
//! leader derives the same tasks from it, so the ids of attempts mean the same to all of them.

mod choice;
mod scans;
mod shape;

pub use choice::{check_reduces, choose_layout, likely_scans};
pub use shape::{FeedLayout, Layout, MapLayout, StageLayout};
