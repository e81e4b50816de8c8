//! The connectors that come with Shardmill.
