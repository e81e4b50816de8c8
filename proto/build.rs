use std::{env, error::Error, fs, path::Path};

use prost::Message;

/// The messages that the command line prints with `--json`.
const PRINTED: [&str; 10] = [
    "Receipt",
    "Freshness",
    "DocumentWrites",
    "Phase",
    "SkippedDocument",
    "Explanation",
    "SplitGroup",
    "StageOutline",
    "LocalHost",
    "WorkerStatus",
];
const LEFT_OUT_IF_ABSENT: [&str; 12] = [
    "incremental",
    "waiting",
    "error",
    "error_kind",
    "error_code",
    "name",
    "status",
    "user",
    "application",
    "writes",
    "failed_output",
    "owner",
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
        .field_attribute(
            "Receipt.error_stack",
            r#"#[serde(skip_serializing_if = "Vec::is_empty")]"#,
        )
        .field_attribute("Receipt.state", r#"#[serde(serialize_with = "crate::state_name")]"#)
        .field_attribute(
            "Receipt.published",
            r#"#[serde(serialize_with = "crate::published_name")]"#,
        );
    for message in PRINTED {
        builder = builder.message_attribute(message, "#[derive(serde::Serialize)]");
    }
    for field in LEFT_OUT_IF_ABSENT {
        let attribute = r#"#[serde(skip_serializing_if = "Option::is_none")]"#;
        builder = builder.field_attribute(format!("Receipt.{field}"), attribute);
    }
    Ok(builder.compile_fds(descriptors)?)
}
