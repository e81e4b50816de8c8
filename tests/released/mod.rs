//! What released binaries have stored must stay readable, and mean the same.
//!
//! Each `*-vN.json` here was written by a binary that stored version N. None is ever edited: a
//! change of format gets a new version, and a new file.

mod fingerprints;
mod fixture;
mod store;
