//! Runs one jar, the word count example, under Hadoop's local runner and under Shardmill.

use std::{fs, path::Path, time::Instant};

use shardmill_common::{Failure, Result};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    data::{self, Dataset},
    results,
    shardmill::{self, Shardmill, WorkerSize, output_of},
};

const SOURCE: &str = include_str!("../../examples/java/WordCount.java");

pub async fn measure(scale: f64, runs: u32) -> Result<String> {
    let size = WorkerSize::SHIPPED;
    let cluster = Shardmill::start(&["127.0.0.1"], size).await?;
    let folder = TempDir::new()?;
    let libraries = output_of(Command::new(shardmill::binary()?).arg("classpath")).await?;
    build_jar(folder.path(), libraries.trim()).await?;

    let mut lines = vec![
        "| Lines | Local runner, s | Shardmill, s | Ratio |".to_owned(),
        "|--:|--:|--:|--:|".to_owned(),
    ];
    for scale in [scale, 10.0 * scale] {
        let count = Dataset::Text.documents(scale);
        let mut text = String::new();
        for line in data::lines(count) {
            text += line.get_str("x")?;
            text.push('\n');
        }
        fs::write(folder.path().join("text"), text)?;

        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            let mut local = Command::new("java");
            local.args(["-cp", libraries.trim(), "org.apache.hadoop.util.RunJar"]);
            let (seconds, expected) = count_words(local, folder.path(), size.slots).await?;
            theirs.push(seconds);

            let mut command = Command::new(shardmill::binary()?);
            command.args(["jar", "--coordinator", &cluster.cluster.url]);
            let (seconds, counts) = count_words(command, folder.path(), size.slots).await?;
            ours.push(seconds);
            if counts != expected {
                return Err(Failure::data("Shardmill's counts differ from Hadoop's"));
            }
        }
        let [theirs, ours] = [theirs, ours].map(|all| results::median(&all, |seconds| *seconds));
        lines.push(format!("| {count} | {theirs:.1} | {ours:.1} | {:.1} |", theirs / ours));
    }
    Ok(lines.join("\n"))
}

async fn build_jar(folder: &Path, libraries: &str) -> Result<()> {
    fs::write(folder.join("WordCount.java"), SOURCE)?;
    let compile = ["-proc:none", "-cp", libraries, "-d", "classes", "WordCount.java"];
    output_of(Command::new("javac").current_dir(folder).args(compile)).await?;
    let archive = ["cf", "job.jar", "-C", "classes", "."];
    output_of(Command::new("jar").current_dir(folder).args(archive)).await.map(drop)
}

/// Gives the job's arguments to `runner`. Returns the seconds that it took, and the counts.
async fn count_words(mut runner: Command, folder: &Path, slots: u32) -> Result<(f64, Vec<u8>)> {
    runner.current_dir(folder).args(["job.jar", "WordCount"]);
    runner.arg(format!("-Dmapreduce.local.map.tasks.maximum={slots}"));
    runner.arg(format!("-Dhadoop.tmp.dir={}", folder.display()));
    // The local runner would otherwise be blamed for its client's sleep of up to five seconds.
    runner.args(["-Dmapreduce.client.completion.pollinterval=10", "text", "counts"]);
    let started = Instant::now();
    output_of(&mut runner).await?;
    let seconds = started.elapsed().as_secs_f64();
    let counts = fs::read(folder.join("counts/part-r-00000"))?;
    fs::remove_dir_all(folder.join("counts"))?;
    Ok((seconds, counts))
}
