//! Input and job code that ask for more memory than a process should give.

use std::process::Command;

use crate::support::*;

/// The most that a process with `--memory 64MiB` may ever hold, its own code included.
const PEAK_MEBIBYTES: u64 = 256;

/// Runs `job` in a process of its own, and fails if that ever holds more than the cap.
fn within_the_cap(job: Job) -> Outcome {
    let mut running = job.flag("--slots", "1").flag("--memory", "64MiB").start();
    eventually("the job to end", || {
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &running.id().to_string()]).output();
        let kibibytes = String::from_utf8(ps.unwrap().stdout).unwrap().trim().parse().unwrap_or(0);
        assert!(kibibytes < PEAK_MEBIBYTES * 1024, "it holds {kibibytes} KiB");
        running.has_ended().then_some(())
    });
    running.wait()
}

#[test]
fn binary_data_counts_against_the_heap_and_the_limit_cannot_be_caught() {
    let files = Files::new();
    let map = "var kept = [], text = 'AAAA'.repeat(250000);
               try { for (var i = 0; i < 1000; i++) kept.push(BinData(0, text)); } catch (e) {}
               kept = []; emit(1, 1);";
    let job = summing(map).flag("--input", &files.write("in.json", "{}"));
    within_the_cap(job).failed(1, &["--memory"]);
}

#[test]
fn a_large_json_record_is_read_with_no_tree() {
    let files = Files::new();
    let count = |zeros: usize| {
        let record = format!(r#"{{"_id": 1, "a": [{}0]}}"#, "0,".repeat(zeros));
        within_the_cap(summing("emit(1, 1);").flag("--input", &files.write("in.json", record)))
    };
    assert_totals(&count(1_000_000).succeeded().rows(), &[("1", 1)]);
    count(4_000_000).failed(1, &["in.json", "16 MiB"]);
}

#[test]
fn a_pig_script_that_doubles_forty_times() {
    let files = Files::new();
    let input = files.write("in.txt", "text\n");
    for (doubling, status, reason) in
        [("FOREACH # GENERATE CONCAT(s, s) AS s", 1, "--memory"), ("UNION #, #", 2, "1000")]
    {
        let mut script = format!("r0 = LOAD '{input}' AS (s:chararray);");
        for step in 0..40 {
            script += &format!("r{} = {};", step + 1, doubling.replace('#', &format!("r{step}")));
        }
        let job = Job::file(files.write("job.pig", script + "DUMP r40;"));
        within_the_cap(job).failed(status, &[reason]);
    }
}

#[test]
fn xml_whose_entities_multiply() {
    let xml = format!(
        "<!DOCTYPE configuration [<!ENTITY big \"{}\">]><configuration><property><name>a</name>\
         <value>{}</value></property></configuration>",
        "x".repeat(100_000),
        "&big;".repeat(5000)
    );
    let files = Files::new();
    within_the_cap(Job::file(files.write("job.xml", xml))).failed(2, &["entities"]);
}
