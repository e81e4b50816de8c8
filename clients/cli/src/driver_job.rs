//! One job that a Hadoop driver has submitted, over a connection of its own.

use bson::{Document, doc};
use shardmill_common::{
    Failure, MAX_DOCUMENT_BYTES, Result, json,
    settings::{keys, values},
    shipped::{MAX_KEPT_FILES, ShippedFile},
};
use shardmill_java::DriverRequest;
use shardmill_proto::{Receipt, ResultsRequest, receipt::State};
use shardmill_rpc::{JobClient, process::Interrupts};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use crate::{
    follow::{Verbosity, follow},
    report,
    results::print_results,
};

pub async fn run(mut driver: UnixStream, mut client: JobClient, prints_receipt: bool) -> Receipt {
    let mut receipt = Receipt::default();
    let attempts = submit_and_follow(&mut driver, &mut client, &mut receipt).await;
    let attempts = attempts.unwrap_or_else(|failure| {
        report::note_failure(&mut receipt, failure);
        Vec::new()
    });
    if prints_receipt {
        eprintln!("{}", report::receipt(&receipt));
    }

    let counters: Document =
        receipt.counters.iter().map(|(name, amount)| (name.clone(), amount.into())).collect();
    let mut answer = doc! {"counters": counters, "attempts": attempts};
    if receipt.state() != State::Succeeded {
        answer.insert("error", receipt.error());
        answer.insert("is_cancelled", receipt.state() == State::Cancelled);
    }
    // A driver that has gone needs no answer.
    driver.write_all(&answer.to_vec().unwrap_or_default()).await.ok();
    receipt
}

/// Returns Hadoop's ids of the attempts whose files the driver is to commit.
async fn submit_and_follow(
    driver: &mut UnixStream,
    client: &mut JobClient,
    receipt: &mut Receipt,
) -> Result<Vec<String>> {
    let mut interrupts = Interrupts::catch()?;
    let request = read_request(driver).await?;
    if request.files.len() > MAX_KEPT_FILES / 2 {
        return Err(Failure::settings(format!(
            "a job may have {} jars and cached files",
            MAX_KEPT_FILES / 2
        ))
        .advise("put them in an archive"));
    }
    let mut files = Vec::new();
    for file in &request.files {
        files.push(ShippedFile { name: file.name.clone(), hash: client.ship(&file.path).await? });
    }
    let writes_documents = request.writes_documents;
    let settings = request.into_settings(files)?;
    let is_verbose = settings.get(&keys::VERBOSE, values::boolean)?;
    let submitted = client.submit(settings).await?;

    let mut canceller = client.clone();
    let cancel_when_told = async {
        driver.read_u8().await.ok();
        canceller.cancel(&submitted.job_id).await.ok();
        std::future::pending().await
    };
    let verbosity = Verbosity { shows_phases: is_verbose, shows_log: is_verbose };
    tokio::select! {
        followed = follow(client, &submitted, receipt, verbosity, &mut interrupts) => followed?,
        () = cancel_when_told => {}
    }
    if receipt.state() != State::Succeeded || !receipt.has_results {
        return Ok(Vec::new());
    }
    let results =
        ResultsRequest { job_id: submitted.job_id, release: true, ..ResultsRequest::default() };
    if writes_documents {
        return print_results(client, results).await.map(|()| Vec::new());
    }
    receipt.has_results = false;
    uncommitted_attempts(client, results).await
}

async fn read_request(driver: &mut UnixStream) -> Result<DriverRequest> {
    let length = driver.read_u32_le().await?;
    let mut bytes = length.to_le_bytes().to_vec();
    bytes.resize((length as usize).clamp(bytes.len(), MAX_DOCUMENT_BYTES), 0);
    driver.read_exact(&mut bytes[size_of::<u32>()..]).await?;
    Ok(bson::deserialize_from_slice(&bytes)?)
}

async fn uncommitted_attempts(
    client: &mut JobClient,
    request: ResultsRequest,
) -> Result<Vec<String>> {
    let mut results = client.results(request).await?;
    let mut attempts = Vec::new();
    while let Some(batch) = results.next_batch().await? {
        for line in batch.json {
            attempts.push(
                json::parse_relaxed(&line).map_err(Failure::internal)?.get_str("attempt")?.into(),
            );
        }
    }
    Ok(attempts)
}
