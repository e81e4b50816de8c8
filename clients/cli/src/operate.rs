//! The commands that ask a coordinator about its jobs and workers, or give it orders.

use shardmill_common::Result;
use shardmill_proto::Receipt;
use shardmill_rpc::JobClient;

use crate::{args::QueryArgs, print, report};

pub async fn list_jobs(words: &[String], query: &QueryArgs) -> Result<()> {
    let mut jobs = connect(query).await?.jobs().await?;
    jobs.retain(|job| {
        let text = report::searched_text(job).to_lowercase();
        words.iter().all(|word| text.contains(&word.to_lowercase()))
    });
    print::json_or_text(query.json, &jobs[..], report::jobs);
    Ok(())
}

pub async fn list_workers(query: &QueryArgs) -> Result<()> {
    let workers = connect(query).await?.workers().await?;
    print::json_or_text(query.json, &workers[..], report::workers);
    Ok(())
}

/// Prints the receipt that a coordinator gives in answer to `ask`.
pub async fn show_receipt(
    query: &QueryArgs,
    ask: impl AsyncFnOnce(&mut JobClient) -> Result<Receipt>,
) -> Result<()> {
    let mut client = connect(query).await?;
    let receipt = ask(&mut client).await?;
    print::json_or_text(query.json, &receipt, report::receipt);
    Ok(())
}

/// Waits until the job has cleaned up.
pub async fn cancel(client: &mut JobClient, job_id: &str) -> Result<Receipt> {
    let mut receipt = client.cancel(job_id).await?;
    let mut receipts = client.watch(job_id).await?;
    while let Some(later) = receipts.next_receipt().await? {
        receipt = later;
    }
    Ok(receipt)
}

pub async fn logs(job_id: &str, query: &QueryArgs) -> Result<()> {
    let mut client = connect(query).await?;
    let printed_lines = client.receipt(job_id).await?.printed_lines;
    let log = client.logs(job_id, 0, printed_lines).await?;
    if query.json {
        print::json(&log.lines);
    } else {
        for line in &log.lines {
            print::line(&print::harmless(line));
        }
    }
    Ok(())
}

async fn connect(query: &QueryArgs) -> Result<JobClient> {
    JobClient::connect(&query.coordinator, &query.tls.trust()?).await
}
