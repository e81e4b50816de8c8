//! The languages that come with Shardmill.
