//! Jars and Pig scripts, with Hadoop's local runner and Apache Pig as the oracles.

mod faults;
mod jars;
mod pig;

use std::{fs, path::PathBuf, process::Command, sync::LazyLock};

use crate::support::*;

/// Hadoop, mongo-hadoop and Pig as their makers published them, with none of our classes.
static LIBRARIES: LazyLock<String> =
    LazyLock::new(|| shardmill(&["classpath", "--pig"]).succeeded().stdout.trim().into());

static JARS: LazyLock<Jars> = LazyLock::new(|| {
    let library = build("library", &["tests/java/library"], &LIBRARIES);
    let class_path = format!("{}:{library}", *LIBRARIES);
    Jars { jobs: build("jobs", &["tests/java/jobs", "examples/java"], &class_path), library }
});

struct Jars {
    jobs: String,
    library: String,
}

fn build(name: &str, folders: &[&str], class_path: &str) -> String {
    let classes = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let jar = classes.with_extension("jar").display().to_string();
    fs::remove_dir_all(&classes).ok();
    let files = folders.iter().flat_map(|folder| fs::read_dir(repository(folder)).unwrap());
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-cp", class_path, "-d"]).arg(&classes);
    Running::spawn(javac.args(files.map(|file| file.unwrap().path()))).wait().succeeded();
    let mut archiver = Command::new("jar");
    Running::spawn(archiver.args(["cf", &jar, "-C"]).arg(classes).arg(".")).wait().succeeded();
    jar
}

/// Runs a main class of the libraries, and returns what it prints.
#[track_caller]
fn oracle(arguments: &[&str]) -> String {
    let scratch = Files::new();
    let mut java = Command::new("java");
    // The local runner does not show -libjars to classes that the driver has loaded.
    let class_path = format!("{}:{}", *LIBRARIES, JARS.library);
    java.current_dir(scratch.path("")).args(["-XX:TieredStopAtLevel=1", "-cp", &class_path]);
    for folder in ["java.io.tmpdir", "hadoop.tmp.dir"] {
        java.arg(format!("-D{folder}={}", scratch.path("")));
    }
    java.args(["-Duser.timezone=UTC", "-Dfile.encoding=UTF-8"]);
    let output = java.args(arguments).output().unwrap();
    let [printed, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{printed}{errors}");
    printed
}

/// The text of each of a folder's part files, in the order of their names.
fn parts(files: &Files, folder: &str) -> Vec<String> {
    let names = files.list(folder).into_iter().filter(|name| name.starts_with("part-"));
    let read = |name| fs::read_to_string(files.path(&format!("{folder}/{name}"))).unwrap();
    names.map(read).collect()
}

fn sorted_lines(files: &Files, folder: &str) -> Vec<String> {
    let mut lines: Vec<_> = parts(files, folder).concat().lines().map(String::from).collect();
    lines.sort();
    lines
}
