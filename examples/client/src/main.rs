//! Counts words through the gRPC service: `shardmill-example-client COORDINATOR_URL INPUT_URI`.

use shardmill_proto::{JobRequest, ResultsRequest, SubmitRequest, jobs_client::JobsClient};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (coordinator, input) = arguments
        .next()
        .zip(arguments.next())
        .ok_or("give a coordinator's URL and an input URI")?;
    let mut jobs = JobsClient::connect(coordinator).await?;

    let settings = [
        ("mongo.input.uri", input.as_str()),
        ("mongo.job.mapper", "wordcount"),
        ("mongo.job.reducer", "sum"),
    ];
    let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let job_id =
        jobs.submit(SubmitRequest { settings, ..Default::default() }).await?.into_inner().job_id;

    let mut receipts = jobs.watch(JobRequest { job_id: job_id.clone() }).await?.into_inner();
    while let Some(receipt) = receipts.message().await? {
        eprintln!("{}: {} documents read", receipt.state().word(), receipt.input_documents);
        if let Some(error) = receipt.error {
            return Err(error.into());
        }
    }

    let mut batches = jobs
        .results(ResultsRequest { job_id, release: true, ..Default::default() })
        .await?
        .into_inner();
    while let Some(batch) = batches.message().await? {
        batch.json.iter().for_each(|document| println!("{document}"));
    }
    Ok(())
}
