//! Prints the results of a job that has no output.

use std::io;

use shardmill_common::{Failure, Result};
use shardmill_proto::ResultsRequest;
use shardmill_rpc::JobClient;
use tokio::io::{AsyncWriteExt, Stdout};

pub async fn print_results(client: &mut JobClient, request: ResultsRequest) -> Result<()> {
    let mut results = client.results(request).await?;
    let mut stdout = tokio::io::stdout();
    while let Some(batch) = results.next_batch().await? {
        match write_lines(&mut stdout, &batch.json).await {
            Ok(()) => {}
            // The reader has all that it wants, as with `head`.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            Err(error) => {
                return Err(Failure::unavailable(error).during("cannot write the results"));
            }
        }
    }
    Ok(())
}

async fn write_lines(stdout: &mut Stdout, lines: &[String]) -> io::Result<()> {
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    stdout.write_all(text.as_bytes()).await?;
    stdout.flush().await
}
