use std::{env, error::Error, fs, path::Path};

use prost::Message;

/// The messages that the command line prints with `--json`.
const PRINTED: [&str; 8] = [
    "Receipt",
    "Phase",
    "SkippedDocument",
    "Explanation",
    "SplitGroup",
    "StageOutline",
    "LocalHost",
    "WorkerStatus",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shardmill");
    let descriptors =
        protox::compile(["shardmill/v1/jobs.proto", "shardmill/v1/internal.proto"], ["."])?;
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;

    let mut builder = tonic_prost_build::configure()
        .bytes(".shardmill.v1")
        .btree_map("Receipt.counters")
        .field_attribute("Receipt.state", r#"#[serde(serialize_with = "crate::state_name")]"#)
        .field_attribute(
            "Receipt.published",
            r#"#[serde(serialize_with = "crate::published_name")]"#,
        );
    for message in PRINTED {
        builder = builder.message_attribute(message, "#[derive(serde::Serialize)]");
    }
    for field in
        ["Receipt.waiting", "Receipt.error", "Receipt.error_kind", "Receipt.name", "Receipt.status"]
    {
        builder =
            builder.field_attribute(field, r#"#[serde(skip_serializing_if = "Option::is_none")]"#);
    }
    Ok(builder.compile_fds(descriptors)?)
}
